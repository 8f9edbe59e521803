"""Where frames come from: a session, other people's files, or memory that a rig fills."""
