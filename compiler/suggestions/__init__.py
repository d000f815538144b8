"""`shieldc suggest`: finds the rules that a table of true labels obeys, and that new rows are likely to."""
