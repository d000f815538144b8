"""Parses rule files and label files into statements over numbered labels, each with its place in the file."""
