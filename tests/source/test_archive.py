import io
import os
import shutil
import tarfile
import tempfile
import zipfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from buildkit.base.errors import SourceError
from buildkit.model.source import Kind, Origin
from buildkit.source.archive import Limits, unpack_source
from buildkit.source.snapshot import from_folder, from_unpacked
from tests.support.kit import context, write

PROJECT = {"setup.py": b"pass\n", "csrc/a.cu": bytes(range(256)) * 40}


def as_zip(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def as_tar(members, mode="w:gz"):
    """A member given as text is a link to there."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode) as archive:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            if isinstance(data, str):
                info.type, info.linkname, data = tarfile.SYMTYPE, data, b""
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return buffer.getvalue()


def under(top, members=PROJECT):
    return {top + name: data for name, data in members.items()}


def unpack(data, folder, limits=None):
    archive = write(folder, {"apex-master (1).zip": data}) / "apex-master (1).zip"

    def unpack(root, _):
        unpack_source(archive, root, archive.name, limits or Limits())

    with (within := context()).cleanup:
        source = from_unpacked(Origin(Kind.ARCHIVE, archive.name), unpack, within)
        shutil.copytree(source.project, folder / "out", symlinks=True)
    return {
        path.relative_to(folder / "out").as_posix(): path.read_bytes()
        for path in (folder / "out").rglob("*")
        if path.is_file()
    }


@pytest.mark.parametrize(
    "data",
    [
        as_zip(PROJECT),
        as_zip(under("apex-master/")),
        as_zip(under("apex-master (1)/apex-master/")),
        as_zip(under("源码/") | under("__MACOSX/源码/") | {"源码/._setup.py": b"", ".DS_Store": b""}),
        as_zip({name.replace("/", "\\"): data for name, data in under("apex/").items()}),
        as_zip(under("apex/") | {"notes/readme.txt": b""}),
        as_zip(
            under("apex/", PROJECT | {"build/lib/old.py": b"", "dist/apex-0.1.tar.gz": b"", "apex.egg-info/x": b""})
        ),
        as_zip({"inner.tar.gz": as_tar(under("apex/"))}),
        *(as_tar(under("./apex/"), mode) for mode in ("w", "w:gz", "w:bz2", "w:xz")),
    ],
    ids=lambda data: str(len(data)),
)
def test_archives_as_they_come(data, tmp_path):
    assert unpack(data, tmp_path) == PROJECT


@pytest.mark.parametrize("encoding", ["gbk", "utf-8"])
def test_chinese_names_with_no_declared_encoding(encoding, tmp_path):
    name = "说明.txt".encode(encoding)
    data = as_zip(PROJECT | {"x" * len(name): b"hello"}).replace(b"x" * len(name), name)
    assert unpack(data, tmp_path)["说明.txt"] == b"hello"


def test_scripts_run_again_after_windows_and_zip(tmp_path):
    unpack(as_zip(PROJECT | {"gen.sh": b"#!/bin/sh\r\necho made\r\n"}), tmp_path)
    assert os.popen(str(tmp_path / "out/gen.sh")).read() == "made\n"


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "archive-truncated"),
        (as_zip(PROJECT)[:-30], "archive-truncated"),
        (as_tar(PROJECT)[:-9], "archive-truncated"),
        (as_tar(PROJECT, "w")[:1024], "archive-truncated"),
        (b"\xef\xbb\xbf\n<!DOCTYPE html><title>Sign in</title>", "archive-is-web-page"),
        (b"Rar!\x1a\x07", "archive-unknown-format"),
        (as_zip(PROJECT | {"../escaped": b""}), "archive-unsafe"),
        (as_zip(PROJECT | {"C:\\escaped": b""}), "archive-unsafe"),
        (as_tar(PROJECT | {"link": "../.."}), "archive-unsafe"),
        (as_tar(PROJECT | {"a": "b/..", "b": "."}), "archive-unsafe"),
        (as_tar(PROJECT | {"link": "..", "link/escaped": b""}), "archive-unsafe"),
        (as_zip({"readme": b""}), "source-not-a-project"),
        (as_zip(under("a/") | under("b/")), "source-ambiguous"),
    ],
    ids=lambda value: value if isinstance(value, str) else str(len(value)),
)
def test_each_fault_has_its_own_error(data, cause, tmp_path):
    with pytest.raises(SourceError) as error:
        unpack(data, tmp_path)
    assert error.value.id == cause and "apex-master (1).zip" in error.value.message and error.value.fix
    assert [path.name for path in tmp_path.rglob("*") if not path.is_dir()] == ["apex-master (1).zip"]


@pytest.mark.parametrize("pack", [as_zip, as_tar])
@pytest.mark.parametrize("limits", [Limits(size=1000), Limits(members=1), Limits(depth=1), Limits(nesting=0)])
def test_limits(pack, limits, tmp_path):
    with pytest.raises(SourceError) as error:
        unpack(pack(PROJECT if limits.nesting else {"inner.zip": as_zip(PROJECT)}), tmp_path, limits)
    assert error.value.id == "archive-too-large"


@given(
    st.sampled_from([as_zip(PROJECT), as_tar(PROJECT), as_tar(PROJECT, "w:xz")]),
    st.integers(0, 10_000),
    st.integers(0, 255),
)
def test_a_damaged_byte_never_gives_wrong_content_or_a_crash(data, at, byte):
    at %= len(data)
    with tempfile.TemporaryDirectory() as folder:
        try:
            found = unpack(data[:at] + bytes([byte]) + data[at + 1 :], Path(folder))
        except SourceError as error:
            assert error.fix
        else:
            assert set(found.values()) <= {*PROJECT.values(), b""}


def test_a_folder_is_copied_without_its_old_build_and_left_as_it_was(tmp_path):
    stale = {"build/lib.linux-x86_64-3.8/a.so": b"old", "pkg.egg-info/PKG-INFO": b"", ".venv/pyvenv.cfg": b""}
    folder = write(tmp_path / "mine", PROJECT | {"pkg/build/real.py": b""})
    clean = as_source(folder).origin.sha256
    source = as_source(write(folder, stale))
    source.copy_to(tmp_path / "copy")
    assert source.origin.sha256 == clean and (tmp_path / "copy/pkg/build/real.py").exists()
    assert all((folder / name).exists() and not (tmp_path / "copy" / name).exists() for name in stale)
    assert as_source(write(folder, {"csrc/a.cu": b"edited"})).origin.sha256 != clean


def test_a_link_out_of_the_folder_becomes_a_copy(tmp_path):
    folder = write(tmp_path / "mine", PROJECT)
    (folder / "shared").symlink_to(write(tmp_path / "outside", {"a.h": "original"}))
    as_source(folder).copy_to(tmp_path / "copy")
    (tmp_path / "copy/shared/a.h").write_text("changed by a build")
    assert (tmp_path / "outside/a.h").read_text() == "original"


def as_source(folder):
    return from_folder(folder, context())
