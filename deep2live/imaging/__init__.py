"""Imaging live: settings, their preparation, and the run."""
