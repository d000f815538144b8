"""The `.c` target, and the libraries behind `backend="native"`."""
