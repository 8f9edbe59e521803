"""Timing deep2live on this PC, side by side with its alternatives."""
