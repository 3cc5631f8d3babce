import errno
import os

import pytest

from elinfer.errors import InputError
from elinfer.files import atomic_path


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EACCES])
@pytest.mark.parametrize("names_scratch", [False, True])
def test_a_failed_write_names_the_users_file(tmp_path, code, names_scratch):
    with pytest.raises(OSError) as caught, atomic_path(tmp_path / "out.txt") as scratch:
        scratch.write_text("half")
        raise OSError(code, os.strerror(code), str(scratch) if names_scratch else None)
    assert (caught.value.errno, caught.value.filename) == (code, str(tmp_path / "out.txt"))
    assert not list(tmp_path.iterdir())


def test_a_failed_read_on_the_way_names_its_own_file(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"), atomic_path(tmp_path / "out.txt"):
        (tmp_path / "absent").read_text()


def test_an_interrupted_write_leaves_nothing(tmp_path):
    with pytest.raises(KeyboardInterrupt), atomic_path(tmp_path / "out.txt") as scratch:
        scratch.write_text("half")
        raise KeyboardInterrupt
    assert not list(tmp_path.iterdir())


def test_a_missing_folder_is_named(tmp_path):
    path = tmp_path / "absent" / "out.txt"
    with pytest.raises(InputError, match=r"out\.txt: its folder"), atomic_path(path):
        pass
