"""The kernels behind `backend="triton"`."""
