"""Private. The kernels behind `backend="triton"`."""
