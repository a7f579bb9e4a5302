import os
import stat

import pytest

from atlasseg.runtime.output.private import write_private


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX file modes")
def test_a_private_file_is_closed_to_others_from_the_start(tmp_path, monkeypatch):
    path, modes = tmp_path / "secret", []
    path.write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", lambda file: modes.append(os.fstat(file).st_mode))
    umask = os.umask(0)
    try:
        write_private(path, b"new")
    finally:
        os.umask(umask)
    assert [stat.S_IMODE(mode) for mode in (*modes, path.stat().st_mode)] == [0o600, 0o600]
    assert {each: each.read_bytes() for each in tmp_path.iterdir()} == {path: b"new"}
