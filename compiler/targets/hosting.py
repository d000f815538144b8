"""Runs generated Python in this process."""

import hashlib
import linecache
import sys
from collections.abc import Mapping
from types import ModuleType


def hosted(source: str, given: Mapping[str, object], identity: bytes = b"") -> ModuleType:
    """A module that starts with the `given` names. `identity` tells apart modules of one source."""
    module = ModuleType(f"_shieldc_{hashlib.sha256(source.encode() + identity).hexdigest()[:16]}")
    filename = f"<{module.__name__}>"
    # Tracebacks, Triton and torch's graph capture look the source up by file name and the globals by module name.
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
    sys.modules[module.__name__] = module
    vars(module).update(given, __name__=module.__name__)
    exec(compile(source, filename, "exec"), vars(module))
    return module
