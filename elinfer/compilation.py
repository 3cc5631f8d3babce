"""How inner loops are compiled."""

import hashlib
import re
import sys
from collections.abc import Callable
from functools import cache, cached_property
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

    With a signature there is one compilation for every memory layout of the arguments.
    """
    return _Kernel(function, signature)


class _Kernel:
    """Numba's dispatcher, made at first use: most calls need no kernel, and the import is slow."""

    def __init__(self, function: Callable[..., Any], signature: Any) -> None:
        self.function, self.signature = function, signature

    @cached_property
    def dispatcher(self) -> Any:
        import numba

        function, signature = self.function, self.signature
        try:
            # Numba watches only the function's own file, but it names the cache after the function.
            function.__qualname__ = f"{function.__name__}_{_source_digest(function.__module__)}"
            return numba.njit(signature, cache=True, **OPTIONS)(function)
        except (RuntimeError, OSError):  # Neither the install nor the user's cache is writable.
            return numba.njit(signature, **OPTIONS)(function)

    @property
    def _numba_type_(self) -> Any:
        """This lets one kernel call another."""
        return self.dispatcher._numba_type_

    def __call__(self, *arguments: Any) -> Any:
        return self.dispatcher(*arguments)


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
