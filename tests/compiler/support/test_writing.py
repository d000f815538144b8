"""A file is replaced whole or not at all."""

import os
import sys
from contextlib import suppress

import pytest

from shieldc.compiler.support.writing import replacing


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_an_exception_leaves_the_old_file_and_no_other(tmp_path, error):
    (path := tmp_path / "old").write_text("old")
    with suppress(error), replacing(path) as stream:
        stream.write(bytes(100_000))
        raise error
    assert (path.read_text(), os.listdir(tmp_path)) == ("old", ["old"])


@pytest.mark.skipif(sys.platform == "win32", reason="needs modes and symbolic links")
def test_a_link_is_followed_and_modes_are_as_open_leaves_them(tmp_path):
    (tmp_path / "old").touch(0o600)
    (tmp_path / "usual").touch()
    (tmp_path / "link").symlink_to("old")
    for name in ("link", "new"):
        with replacing(tmp_path / name) as stream:
            stream.write(b"new")
    assert (tmp_path / "link").is_symlink()
    assert ((tmp_path / "old").read_text(), (tmp_path / "old").stat().st_mode & 0o777) == ("new", 0o600)
    assert (tmp_path / "new").stat().st_mode == (tmp_path / "usual").stat().st_mode
