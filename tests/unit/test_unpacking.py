import io
import tarfile

import pytest

from condorctl_core.errors import TaskError
from condorctl_core.laptop.unpacking import unpack_plain


def unpack(folder, *members):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w") as archive:
        for name, kind, mode in members:
            member = tarfile.TarInfo(name)
            member.type, member.mode, member.mtime, member.linkname = kind, mode, 1000, ".."
            member.size = 4 * member.isfile()
            archive.addfile(member, io.BytesIO(b"data"))
    stream.seek(0)
    with tarfile.open(fileobj=stream, mode="r|") as archive:
        unpack_plain(archive, folder)


def test_files_and_folders_keep_their_times_and_harmless_modes(tmp_path):
    new = tmp_path / "new"
    folders = (".", tarfile.DIRTYPE, 0o755), ("./a", tarfile.DIRTYPE, 0o500)
    unpack(new, *folders, ("./a/tool", tarfile.REGTYPE, 0o4577))
    assert (new / "a/tool").read_text() == "data"
    assert (new / "a/tool").stat().st_mode & 0o7777 == 0o755
    assert {path.stat().st_mtime for path in (new, *new.rglob("*"))} == {1000}


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("../out", tarfile.REGTYPE),
        ("{top}/out", tarfile.REGTYPE),
        ("out", tarfile.SYMTYPE),
        ("out", tarfile.LNKTYPE),
        ("out", tarfile.FIFOTYPE),
    ],
)
def test_anything_else_is_refused(tmp_path, name, kind):
    with pytest.raises(TaskError, match="out"):
        unpack(tmp_path / "new", (name.format(top=tmp_path), kind, 0o644))
    assert list(tmp_path.iterdir()) == []
