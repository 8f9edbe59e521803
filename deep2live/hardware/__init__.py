"""Devices, all driven through the Micro-Manager core."""
