"""Private. The middle end: statements to strata, one pass a module."""
