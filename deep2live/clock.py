"""The one clock. Every process on a PC reads the same value from it."""

# Not time.monotonic, which ticks only every 15.6 ms on Windows before Python 3.13.
from time import perf_counter as now_s

__all__ = ["now_s"]
