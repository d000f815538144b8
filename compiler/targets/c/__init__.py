"""Private. The `.c` target, and the library behind `backend="native"`."""
