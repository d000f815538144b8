"""Training and evaluation loops, plots and a profiler, for a model with a shield."""
