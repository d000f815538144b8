"""The stored format: what a compiled file holds, and how it is read and checked."""
