"""The one clock. Every process on a PC reads the same value from it."""

from time import perf_counter as now_s

__all__ = ["now_s"]
