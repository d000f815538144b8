"""Turns a hierarchy of labels into a rule file, for `shieldc import`."""
