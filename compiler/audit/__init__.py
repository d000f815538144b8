"""`verify`, `inspect` and `diff`. The proof shares no code with the passes, repairs or targets that it checks."""
