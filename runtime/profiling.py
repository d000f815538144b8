"""Pickles of 0.1.0 name these classes here."""

from .training.profiler import Cost, Profiler

__all__ = ["Cost", "Profiler"]
