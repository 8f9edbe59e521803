"""Pattern sets, and what the camera sees of them."""
