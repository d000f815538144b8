"""Private. Commands that work on users' own files: hierarchies in, and scores through."""
