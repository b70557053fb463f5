import os

import pytest

from flowgraph.files.disk import replacing


def test_a_folder_that_refuses_writes_gets_one_try(tmp_path, monkeypatch):
    """On Windows, `os.access` knows nothing of a folder's access list."""
    tries = []

    def refuse(*arguments, **options):
        tries.append(arguments)
        raise PermissionError(13, "Access is denied")

    monkeypatch.setattr(os, "open", refuse)
    with (
        pytest.raises(PermissionError, match=r"net\.json.*denied"),
        replacing(tmp_path / "net.json"),
    ):
        pass
    assert len(tries) == 1


def test_a_new_file_has_ordinary_permissions_and_a_private_one_has_a_private_draft(tmp_path):
    plain, new = tmp_path / "plain", tmp_path / ("n" * 100)
    plain.touch()
    with replacing(new) as draft:
        assert draft.parent == tmp_path.resolve()  # so it inherits the folder's access list
    assert new.stat().st_mode == plain.stat().st_mode
    new.chmod(0o600)
    with replacing(new) as draft:
        assert draft.stat().st_mode == new.stat().st_mode
    assert set(tmp_path.iterdir()) == {plain, new}
