"""Private. Reads users' files into located statements over numbered labels."""
