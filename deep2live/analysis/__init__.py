"""Motion and region traces, computed alike during a run and from a session."""
