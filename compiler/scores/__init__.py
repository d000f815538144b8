"""Files of scores, read and written a block of rows at a time."""
