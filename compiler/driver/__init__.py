"""Joins the parts: the options, the pipeline from text to manifest, `compile`, and the public `Shield`."""
