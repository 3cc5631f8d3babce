"""How inner loops are compiled."""

import hashlib
import re
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

# Sums may be reordered, so that they vectorize; infinities and NaN keep their meaning.
# Nothing calls the kernels from C, and the wrappers for that take a tenth of the time to compile.
OPTIONS = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract"},
    "no_cfunc_wrapper": True,
}

_IMPORT = re.compile(r"^(?:from (\S+) )?import (\([^)]*\)|.*)", re.MULTILINE)


def compiled(function: Callable[..., Any], signature: Any = None) -> Any:
    """Compile with Numba, releasing the GIL, and cache the result on disk.

    With a signature there is one compilation, at once, for every memory layout of the arguments.
    """
    import numba

    try:
        # Numba watches only the function's own file, but it names the cache after the function.
        function.__qualname__ = f"{function.__name__}_{_source_digest(function.__module__)}"
        return numba.njit(signature, cache=True, **OPTIONS)(function)
    except (RuntimeError, OSError):  # Neither the install nor the user's cache folder is writable.
        return numba.njit(signature, **OPTIONS)(function)


@cache
def _source_digest(module: str) -> str:
    """Hash a module and all of its package that it imports, directly or through other modules."""
    package, modules, digest = module.partition(".")[0], [module], hashlib.sha256()
    for current in modules:  # The list grows as imports are found.
        source = Path(sys.modules[current].__file__ or "").read_text(encoding="utf-8")
        digest.update(source.encode())
        for parent, names in _IMPORT.findall(source):
            for name in re.findall(r"[\w.]+", names):
                path = f"{parent}.{name}".lstrip(".")
                imported = path if path in sys.modules else parent
                if imported.partition(".")[0] == package and imported not in modules:
                    modules.append(imported)
    return digest.hexdigest()[:16]
