"""Reading text files, and writing files so that a failure leaves the old content in place."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from uuid import uuid4

from elinfer.errors import InputError


def decoded(path: Any, encoding: str, *, limit: int = -1, newline: str | None = None) -> str:
    """Return at most `limit` characters of a text file, or say why it is not one."""
    problem = f"{path} is not {encoding} text; give its encoding, such as cp1252 or utf-16"
    try:
        with open(path, encoding=encoding, newline=newline) as file:
            content = file.read(limit)
    except UnicodeError as error:
        raise InputError(f"{problem} ({error})") from None
    except LookupError:
        raise InputError(f"the encoding {encoding!r} is unknown") from None
    if "\0" in content:
        raise InputError(f"{problem} (it holds a null byte)")
    return content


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
