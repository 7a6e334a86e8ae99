"""An editable install, made from the ordinary wheel: what goes into the checkout, and what points there."""

import json
import os
import re
import zipfile
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from pathlib import Path, PurePath, PurePosixPath

from buildkit.base import files
from buildkit.base.errors import InstallError
from buildkit.model.source import Source
from buildkit.target.packages import Package
from buildkit.wheels import binary, direct_url, wheel
from buildkit.wheels.contents import Contents
from buildkit.wheels.replacement import Replacement

_FINDER = Path(__file__).with_name("editable_finder.py")
_WRITTEN = "buildkit-in-place.json"  # the files that are the build's, even those that the checkout had already
_PUT = "buildkit-put.json"  # those of them that an install into this target has written


def _hashes(package: Package | None, listing: str) -> dict[str, str]:
    return dict(re.findall(r'"([^"]+)": "(\w+)"', files.read_or_empty(package.info / listing))) if package else {}


def written_files(package: Package) -> list[Path]:
    """The files that an editable install has put into its checkout, and that are unchanged."""
    homes, written = package.code_elsewhere().items(), _hashes(package, _PUT)
    places = {
        place / PurePosixPath(name).relative_to(top): digest
        for name, digest in written.items()
        for top, place in homes
        if PurePosixPath(name).is_relative_to(top)
    }
    return [path for path, digest in places.items() if path.is_file() and files.sha256(path) == digest]


@dataclass(frozen=True)
class Editable:
    """A wheel, laid over the checkout that it was built from."""

    built: Path
    project: Path  # its folder in the checkout
    homes: dict[str, str]  # each package's folder, from the checkout's top, as the project's build saw it
    source: Source
    last: Package | None  # the install that this one replaces

    @cached_property
    def _written(self) -> dict[str, str]:
        return _hashes(self.last, _WRITTEN)

    @property
    def root(self) -> Path:
        assert self.source.folder
        return self.source.folder

    @cached_property
    def _members(self) -> dict[str, bytes]:
        with zipfile.ZipFile(self.built) as archive:
            return {name: archive.read(name) for name in archive.namelist()}

    @cached_property
    def _places(self) -> dict[str, Path]:
        """Where in the checkout each file belongs that an ordinary install would put in the site folder."""
        stay = re.compile(r"[^/]*\.(dist-info/|data/|libs/|pth$)")
        return {name: self._place(PurePosixPath(name)) for name in self._members if not stay.match(name)}

    def _place(self, member: PurePosixPath) -> Path:
        for package in member.parents:
            if (home := self.homes.get(".".join(package.parts))) is not None:
                place = Path(os.path.normpath(self.root / home / member.relative_to(package)))
                break
        else:  # another backend than setuptools
            roots = [self.project / each for each in ("src", "python", "")]
            place = next((each for each in roots if (each / member.parts[0]).exists()), self.project) / member
        if not place.is_relative_to(self.root):
            message = f"{member} does not come from {self.root}, so the project cannot be installed in place."
            raise InstallError("not-editable", message, "Build it without -e.")
        return place

    @property
    def contents(self) -> Contents:
        return Contents({PurePath(name): place for name, place in self._places.items()})

    def _differing(self) -> list[str]:
        places = self._places.items()
        return [name for name, place in places if not place.is_file() or place.read_bytes() != self._members[name]]

    def _is_made(self, name: str) -> bool:
        """Whether it is the build's and not the user's: a binary, a new or ignored file, or one as we last wrote it."""
        place = self._places[name]
        if binary.is_compiled(place) or self._members[name].startswith(b"\x7fELF") or not self.source.is_users(place):
            return True
        return place.is_file() and self._written.get(name) == files.sha256(place)

    def left_alone(self) -> list[Path]:
        """The user's own files of which the build made another text."""
        return [self._places[name] for name in self._differing() if not self._is_made(name)]

    def is_installed_as(self, package: Package) -> bool:
        """Whether this package points at the checkout, and the checkout has all that the build made."""
        is_here = direct_url.checkout_of(package) == self.project.as_uri()
        return is_here and not any(map(self._is_made, self._differing()))

    def replacements(self, folder: Path) -> list[Replacement]:
        """What to put into the checkout, written out under `folder`."""
        found = []
        for name in filter(self._is_made, self._differing()):
            files.write(folder / name, self._members[name])
            (folder / name).chmod(0o755 if self._members[name].startswith(b"\x7fELF") else 0o644)
            place = self._places[name]
            found.append(Replacement(place, wheel.project_name(self.built), {place: folder / name}, ()))
        return found

    def pointer_wheel(self, folder: Path) -> Path:
        """A wheel with the metadata and the scripts, and in place of the packages the way to them."""
        folder.mkdir(parents=True, exist_ok=True)
        with zipfile.ZipFile(self.built) as old, zipfile.ZipFile(folder / self.built.name, "w") as new:
            for member in (each for each in old.infolist() if each.filename not in self._places):
                new.writestr(member, old.read(member))
            described = {"url": self.project.as_uri(), "dir_info": {"editable": True}}
            new.writestr(f"{wheel.info_folder(old)}/{direct_url.NAME}", json.dumps(described))
            made = {name: sha256(self._members[name]).hexdigest() for name in filter(self._is_made, self._places)}
            new.writestr(f"{wheel.info_folder(old)}/{_WRITTEN}", json.dumps(made, ensure_ascii=False))
            earlier, differing = _hashes(self.last, _PUT), self._differing()
            put = {name: digest for name, digest in made.items() if name in differing or earlier.get(name) == digest}
            new.writestr(f"{wheel.info_folder(old)}/{_PUT}", json.dumps(put, ensure_ascii=False))
            for name, text in self._pointers().items():
                new.writestr(name, text)
        return folder / self.built.name

    def _pointers(self) -> dict[str, str]:
        """A .pth file, which editors follow too, and a finder for whatever that cannot say."""
        places: dict[PurePosixPath, Path] = {}  # of the packages and the top-level modules
        for name in self._places:
            member = PurePosixPath(name)
            for each in member.parents[:-1] or [PurePosixPath(name.partition(".")[0])]:
                places[each] = (
                    self._place(each / "x").parent if member.parent.name else self._places[name].parent / each
                )
        roots: dict[str, None] = {}
        mapping = {}
        for each, place in sorted(places.items()):
            if not each.parent.name and place.name == each.name and re.fullmatch(r"[ -~]*[!-~]", str(place.parent)):
                roots[str(place.parent)] = None
            elif not each.parent.name or place != places[each.parent] / each.name:
                mapping[".".join(each.parts)] = str(place)
        stem = "__editable___" + wheel.project_name(self.built).replace("-", "_")
        lines = [*roots, *[f"import {stem}_finder"] * bool(mapping)]
        finder = _FINDER.read_text(encoding="utf-8").replace("str] = {}", f"str] = {mapping!a}")
        return {f"{stem}.pth": "".join(f"{line}\n" for line in lines)} | (
            {f"{stem}_finder.py": finder} if mapping else {}
        )
