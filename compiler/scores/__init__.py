"""Applies a shield to a file of scores. Every format is read and written as Arrow record batches."""
