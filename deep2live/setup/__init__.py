"""Getting a rig ready: choosing patterns, calibrating and `doctor`."""
