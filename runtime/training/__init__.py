"""Private. The training helpers, plots and profiler. They need a `Shield` and nothing else."""
