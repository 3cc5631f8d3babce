"""Writing files so that a failure leaves the old content in place."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4

from elinfer.errors import InputError


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path with the same suffix, and move it onto `path` on success.

    On any failure the scratch file is removed, and an OSError is made to name `path`.
    """
    target = Path(path).resolve()
    # /dev/stdout resolves to the file that the output is redirected to, which must not be replaced.
    is_stream = Path(path).absolute().parent in (Path("/dev"), Path("/dev/fd"))
    if is_stream or (Path(path).exists() and not Path(path).is_file()):
        raise InputError(f"cannot write {path}: it is not a regular file")
    if not target.parent.is_dir():
        raise InputError(f"cannot write {path}: its folder does not exist")
    scratch = target.with_name(f".{uuid4().hex}{target.suffix}")
    try:
        if target.exists():
            target.open("r+b").close()  # Renaming would also replace a file that is read-only.
            # A private file must stay private when it is replaced.
            scratch.touch(mode=0o600)
        yield scratch
        if target.exists():
            shutil.copymode(target, scratch)
        scratch.replace(target)
    except OSError as error:
        if error.filename is None or Path(os.fsdecode(error.filename)) in (scratch, target):
            reason = error.strerror or str(error)
            raise OSError(error.errno, reason, os.fspath(path)) from None
        raise
    finally:
        with suppress(OSError):  # It was moved, or could not be made.
            scratch.unlink()
