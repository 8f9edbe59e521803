"""Simulated experiments with a known truth, for training and evaluation."""
