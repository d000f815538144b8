"""The ways in which a file may hold a hierarchy. Each module offers readings, and says how well they fit."""
