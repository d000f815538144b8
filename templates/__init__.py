"""Jinja templates of generated code and of the HTML report."""
