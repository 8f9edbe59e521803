"""From a burst of patterned frames to a de-scattered image."""
