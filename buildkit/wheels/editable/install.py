"""An editable install, made from the ordinary wheel: what goes into the checkout, and what points there."""

import base64
import json
import os
import re
import shutil
import zipfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePath, PurePosixPath

from buildkit.base import files
from buildkit.base.errors import InstallError
from buildkit.model.stored.provenance import PROVENANCE_NAME
from buildkit.source import wheel_metadata
from buildkit.source.products import BINARY
from buildkit.source.snapshot import Source
from buildkit.target import packages
from buildkit.target.packages import Package
from buildkit.wheels import direct_url
from buildkit.wheels.contents import Contents
from buildkit.wheels.editable import in_checkout
from buildkit.wheels.editable.in_checkout import MADE, PLACES, PUT, Mark, listed_hashes, mark_of
from buildkit.wheels.editable.layout import Layout
from buildkit.wheels.replacement import Replacement

_FINDER = Path(__file__).with_name("finder.py")
_STAYS_IN_TARGET = re.compile(r"[^/]*\.(dist-info/|data/|libs/|pth$)")


@dataclass(frozen=True)
class Editable:
    """A wheel, laid over the checkout that it was built from. No file of it is ever held in memory whole."""

    built: Path
    homes: dict[str, str]  # each package's folder, from the checkout's top, as the project's build saw it
    source: Source
    site: Path
    last: Package | None  # the install that this one replaces

    @property
    def root(self) -> Path:
        assert self.source.folder
        return self.source.folder

    @cached_property
    def _hashes(self) -> dict[str, str]:
        """Of each file that an ordinary install would put in the site folder."""
        with zipfile.ZipFile(self.built) as archive:
            rows = packages.record_rows(
                archive.read(f"{wheel_metadata.info_folder(archive)}/RECORD").decode().splitlines()
            )
        listed = ((name, digest.partition("=")[2]) for name, digest, _ in rows if not _STAYS_IN_TARGET.match(name))
        return {name: base64.urlsafe_b64decode(f"{digest}==").hex() for name, digest in listed}

    @cached_property
    def _layout(self) -> Layout:
        return Layout({PurePosixPath(name): digest for name, digest in self._hashes.items()}, self.homes, self.source)

    @cached_property
    def _places(self) -> dict[str, Path]:
        places = {str(name): place for name, place in self._layout.files.items()}
        for name in (each for each, place in places.items() if not place.is_relative_to(self.root)):
            message = f"{name} does not come from {self.root}, so the project cannot be installed in place."
            raise InstallError("not-editable", message, "Build it without -e.")
        return places

    @cached_property
    def _differing(self) -> list[str]:
        """The files that the checkout lacks, or has with other bytes."""

        def hash_in_checkout(place: Path) -> str | None:
            known = (
                None if place.is_symlink() else self.source.snapshot.hashes.get(place.relative_to(self.root).as_posix())
            )
            return known or (files.sha256(place) if place.is_file() else None)

        return [name for name, place in self._places.items() if hash_in_checkout(place) != self._hashes[name]]

    @cached_property
    def _binaries(self) -> list[str]:
        """Those that the build has made, as opposed to vendored ones."""
        vendored = set(self._places) - set(self._differing) - listed_hashes(self.last, MADE).keys()
        return [name for name in self._places if BINARY.fullmatch(name) and name not in vendored]

    @cached_property
    def _mark(self) -> Mark:
        build = files.digest([self._hashes[name] for name in self._binaries])
        return Mark(wheel_metadata.project_name(self.built), build, (in_checkout.user_of(self.site),))

    @cached_property
    def _generated(self) -> list[str]:
        """The other files that are the build's and not the user's: new or ignored ones, or as we last wrote them."""
        earlier, snapshot = listed_hashes(self.last, MADE), self.source.snapshot

        def is_generated(name: str, place: Path) -> bool:
            if name in earlier and place.is_file() and files.sha256(place) == earlier[name]:
                return True
            if place.relative_to(self.root).as_posix() in snapshot.hashes:
                return False
            return not place.exists() or (place.stat().st_ctime <= snapshot.taken and not self._is_linked(place))

        return [
            name for name, place in self._places.items() if name not in self._binaries and is_generated(name, place)
        ]

    def _is_linked(self, place: Path) -> bool:
        return os.path.realpath(place) != str(place)

    def left_alone(self) -> list[Path]:
        """The user's own files of which the build made another text."""
        made = {*self._binaries, *self._generated}
        return [self._places[name] for name in self._differing if name not in made]

    def contents(self, package: Package) -> Contents:
        """The files as this environment imports them."""
        paths = {PurePath(name): place for name, place in self._places.items()}
        for name in self._binaries:
            if (mark := mark_of(self._places[name])) and mark.build != self._mark.build:
                paths[PurePath(name)] = self.site / packages.binaries_folder(package.name) / name
        return Contents(paths | {PurePath(package.info.name, PROVENANCE_NAME): package.info / PROVENANCE_NAME})

    def is_installed_as(self, package: Package) -> bool:
        """Whether this package points at the checkout, and the checkout has all that the build made."""
        marks = [mark_of(self._places[name]) for name in self._binaries]
        has_binaries = all(mark and self._mark.users[0] in mark.users for mark in marks)
        is_here = direct_url.checkout_of(package) == self.source.project_in(self.root).as_uri()
        return is_here and has_binaries and set(self._generated).isdisjoint(self._differing)

    def replacements(self, folder: Path) -> list[Replacement]:
        """What to change in the checkout, with the new files written out under `folder`."""
        found = []
        with zipfile.ZipFile(self.built) as archive:
            for name in (*self._binaries, *(each for each in self._generated if each in self._differing)):
                place, new = self._places[name], folder / "new" / name
                if name in self._binaries:
                    others = (mark_of(place) or self._mark).users
                    users = tuple(dict.fromkeys((*others, *self._mark.users)))
                    with archive.open(name) as content:
                        in_checkout.write_marked(content, Mark(self._mark.project, self._mark.build, users), new)
                else:
                    archive.extract(name, folder / "new")
                    new.chmod(archive.getinfo(name).external_attr >> 16 & 0o777)
                found.append(Replacement(place, self._mark.project, {place: new}, ()))
        if self.last:
            found += in_checkout.withdrawals(self.last, folder / "old", frozenset(self._places.values()))
        return found

    def pointer_wheel(self, folder: Path) -> Path:
        """A wheel with the metadata, the scripts, a copy of the binaries, and the way to the packages."""
        folder.mkdir(parents=True, exist_ok=True)
        with zipfile.ZipFile(self.built) as old, zipfile.ZipFile(folder / self.built.name, "w") as new:
            for member in old.infolist():
                names = [] if member.filename in self._places else [member.filename]
                if self._binaries and BINARY.fullmatch(member.filename):  # a vendored one may be found beside them
                    names.append(f"{packages.binaries_folder(self._mark.project)}/{member.filename}")
                for name in names:
                    copy = zipfile.ZipInfo(name)
                    copy.external_attr, copy.file_size = member.external_attr, member.file_size
                    with old.open(member) as content, new.open(copy, "w") as file:
                        shutil.copyfileobj(content, file)
            notes = {f"{wheel_metadata.info_folder(old)}/{name}": text for name, text in self._notes().items()}
            for name, text in (notes | self._pointers()).items():
                new.writestr(name, text)
        return folder / self.built.name

    def _notes(self) -> dict[str, str]:
        described = {"url": self.source.project_in(self.root).as_uri(), "dir_info": {"editable": True}}
        made, earlier = {name: self._hashes[name] for name in self._generated}, listed_hashes(self.last, PUT)
        put = {name: digest for name, digest in made.items() if name in self._differing or earlier.get(name) == digest}
        return {
            direct_url.NAME: json.dumps(described),
            MADE: json.dumps(made, ensure_ascii=False),
            PUT: json.dumps(put, ensure_ascii=False),
            PLACES: "".join(f"{self._places[name]}\n" for name in self._binaries),
        }

    def _pointers(self) -> dict[str, str]:
        """A .pth file, which editors follow too, and a finder for whatever that cannot say."""
        places = {name: place for name, place in self._layout.folders.items() if name.name}
        for name, place in self._layout.files.items():
            if not name.parent.name or place.parent != places[name.parent]:
                stem = name.name.partition(".")[0] or name.name
                places[name.with_name(stem)] = place.with_name(stem)
        roots: dict[str, None] = {}
        mapping = {}
        for each, place in sorted(places.items()):
            if not each.parent.name and place.name == each.name and re.fullmatch(r"[ -~]*[!-~]", str(place.parent)):
                roots[str(place.parent)] = None
            elif not each.parent.name or place != places[each.parent] / each.name:
                mapping[".".join(each.parts)] = str(place)
        stem, lines = "__editable___" + self._mark.project.replace("-", "_"), [f"{each}\n" for each in roots]
        if not (mapping or self._binaries):
            return {f"{stem}.pth": "".join(lines)}
        return {f"{stem}.pth": "".join([*lines, f"import {stem}_finder\n"]), f"{stem}_finder.py": self._finder(mapping)}

    def _finder(self, mapping: dict[str, str]) -> str:
        own = packages.binaries_folder(self._mark.project)
        binaries = {os.path.realpath(self._places[name]): f"{own}/{name}" for name in self._binaries}
        text = _FINDER.read_text(encoding="utf-8")
        for name, table in (("MAPPING", mapping), ("BINARIES", binaries)):
            text = text.replace(f"{name}: dict[str, str] = {{}}", f"{name}: dict[str, str] = {table!a}")
        names = (str(self.root), self._mark.project, self._mark.build)
        return text.replace('ROOT = PROJECT = BUILD = ""', f"ROOT, PROJECT, BUILD = {names!a}")
