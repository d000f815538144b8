"""The compiler: from rule text to a manifest, and from a manifest to code and files. See docs/internals.md."""

import sys

from .support import diagnostics

# Pickled errors of format 1 name this module.
sys.modules[f"{__name__}.diagnostics"] = diagnostics
