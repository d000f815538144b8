"""What every part of the compiler may use: diagnostics, limits, and reading and writing files."""
