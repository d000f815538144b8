"""Torch code, which `Shield` and the `.pt`, `.py` and `.pt2` targets all run."""
