"""What a target has already: which packages may not move, and whether a request needs any other."""

from collections.abc import Sequence
from dataclasses import replace

from packaging.requirements import Requirement

from buildkit.base import files
from buildkit.base.errors import Notice
from buildkit.base.events import Journal
from buildkit.base.secrets import mask, without_login
from buildkit.base.text import numbers
from buildkit.model.facts import Python
from buildkit.model.requirements import Need, Release, Request
from buildkit.model.torch_table import release_of
from buildkit.source.targets import Target
from buildkit.target import packages
from buildkit.target.packages import FOLLOW_TORCH, Package, name_in

OLD_NUMPY = Need("numpy<2", "torch before 2.3, which was built for NumPy 1", is_constraint=True)
INSTALLED = "the installed "  # starts the origin of a pin that an installed package has


class TargetPackages:
    """The installed packages that count for a request. With `only_torch`, just torch and what it pins do."""

    def __init__(self, request: Request, python: Python, journal: Journal, *, only_torch: bool = False) -> None:
        self._request, self._python, self._journal = request, python, journal
        everything = packages.installed(python)
        self.held = packages.held_by_torch(everything, python)
        counting = (self.held if only_torch else everything.keys()) - {*request.built, *request.from_source}
        self.present = {name: everything[name] for name in sorted(counting)}
        self._numpy = everything.get("numpy")

    def admitted(self, needs: Sequence[Need]) -> list[Need]:
        """These needs, as far as they can be met beside the target's torch. The rest is announced."""
        return list(filter(None, map(self._admitted, needs)))

    def _admitted(self, need: Need) -> Need | None:
        wanted, name = Requirement(need.line), name_in(need.line)
        package = self.present.get(name)
        if wanted.url and (name in self._request.built or (package and _is_from(package, wanted.url))):
            wanted.url = None
            return replace(need, line=f"{wanted}==={package.version}" if package else str(wanted))
        if packages.satisfies(self.present, wanted) and not wanted.url:
            return need
        if package and name in self.held:
            message = f"{wanted} is asked for, but {name} {package.version} stays: torch is never changed."
            self._journal.warn(Notice("requirement-unmet", mask(message)))
            return None
        if name in FOLLOW_TORCH and wanted.specifier and not self._suits_torch(wanted):
            message = f"{wanted} is asked for, but {name} has to suit the target's torch, which is never changed."
            self._journal.warn(Notice("requirement-unmet", message))
            return replace(need, line=name, hashes=())
        return need

    def _suits_torch(self, wanted: Requirement) -> bool:
        if "torch" not in self.present:
            return True
        release = release_of(self.present["torch"].version)
        return any(each in wanted.specifier for each in (release.fitting(name_in(wanted.name)) if release else ()))

    def build_for_torch(self, release: Release) -> Need | None:
        """For torchvision and its like: the limit to the build with torch's label, such as +cu121, if this is not."""
        if release.name not in FOLLOW_TORCH or release.is_direct or "torch" not in self.present:
            return None
        label, (version, _, own) = self.present["torch"].version.partition("+")[2], release.version.partition("+")
        known = release_of(self.present["torch"].version)
        if not known or label not in known.variants.split() or label == (own or known.default):
            return None
        return Need(f"{release.name}=={version}+{label}", f"torch's label +{label}", is_constraint=True)

    def meeting(self, needs: Sequence[Need], *, deep: bool) -> dict[str, str] | None:
        """The versions of the packages that meet all these needs, if the target has them."""
        built = self._request.built
        parsed = [(each, Requirement(each.line)) for each in needs]
        asked = [wanted for each, wanted in parsed if not each.is_constraint]
        have, unmet = packages.closure(asked, self.present, self._python, deep=deep)
        versions = {name: each.version for name, each in have.items()} | built
        limits = [wanted for each, wanted in parsed if each.is_constraint and name_in(each.line) in versions]
        for each in (*unmet, *limits):
            version = versions.get(name := name_in(each.name))
            if name not in built and each in unmet:
                return None
            if version and not each.specifier.contains(version, prereleases=True):
                return None
        return None if any(each.url for each in asked) else versions

    def announce_kept(self, needs: Sequence[Need], day: str | None) -> None:
        """Say which packages a date has no say in, as they are installed."""
        met = (
            each.line
            for each in needs
            if day and not each.is_constraint and packages.satisfies(self.present, Requirement(each.line))
        )
        if kept := sorted(set(map(name_in, met)) - {*self.held, *FOLLOW_TORCH, *self._request.preferred}):
            message = f"These are installed already, and stay whatever their dates: {', '.join(kept)}."
            self._journal.warn(
                Notice("installed-release-kept", message, f"To have one as of {day}, uninstall it first.")
            )

    def limits(self) -> list[Need]:
        """What holds whatever is asked for: torch's own requirements, and the versions that cannot change."""
        limits = []
        if torch := self.present.get("torch"):
            own = (each for each in packages.applicable(torch.requires, self._python) if each.specifier)
            met = (each for each in own if packages.satisfies(self.present, each))
            limits += [Need(f"{each.name}{each.specifier}", f"torch {torch.version}", True) for each in met]
            if numbers(torch.version) < (2, 3) and not (self._numpy and numbers(self._numpy.version) >= (2,)):
                limits.append(OLD_NUMPY)
        why = "torch as it is installed, which is never changed"
        limits += [
            Need(f"{name}==={each.version}", why, True) for name, each in self.present.items() if name in self.held
        ]
        built = self._request.built.items()
        return limits + [
            Need(f"{name}==={version}", "what this command builds", True) for name, version in built if version
        ]

    def broken_pins(self, versions: dict[str, str]) -> dict[Need, Package]:
        """Each pin that these versions would break, and its owner: an installed package that is not among them."""
        coming = {name: each for name, each in versions.items() if name not in self._request.built}
        return {
            Need(f"{pin.name}{pin.specifier}", f"{INSTALLED}{owner.name} {owner.version}", is_constraint=True): owner
            for owner, pin in packages.broken_pins(coming, self.present, self._python)
        }

    def pins(self, versions: dict[str, str]) -> tuple[str, ...]:
        """Those of these versions that an index could give another machine."""
        found = []
        for name, version in sorted(versions.items()):
            package = self.present.get(name)
            is_local = "+" in version or (package and package.version == version and package.direct_url)
            if not (is_local or name in self.held or name in self._request.built):
                found.append(f"{name}=={version}")
        return tuple(found)


def _is_from(package: Package, url: str) -> bool:
    """Whether it is installed from that wheel. One from a source counts as that source's, whichever it was."""
    target = Target(url)
    if not target.is_wheel:
        return True
    if target.path:
        return target.path.is_file() and package.file_hash == files.sha256(target.path)
    return package.direct_url.get("url") == mask(without_login(url.partition("#")[0]))
