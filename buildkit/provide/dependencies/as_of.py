"""--as-of: the releases of one day, and where one of those does not serve here, the nearest that does."""

import bisect
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import date, timedelta

from packaging.requirements import Requirement
from packaging.version import Version

from buildkit.base.errors import Notice
from buildkit.base.events import Progress
from buildkit.model.requirements import Need, Release
from buildkit.provide.dependencies.uv_compile import NoSolution, UvCompile
from buildkit.source import sdist
from buildkit.target.packages import FOLLOW_TORCH, name_in

_UNDATED = ("torch", *FOLLOW_TORCH)  # which go by the choice of torch
Chosen = dict[str, Release]


class AsOf:
    """A package with no fit release by that day is first freed of the date, then held to the earliest that works."""

    def __init__(self, day: str, resolver: UvCompile) -> None:
        self._day, self._resolver = day, resolver
        self._listed: dict[str, list[sdist.Link]] = {}
        self.notices: list[Notice] = []

    def choose(self, needs: Sequence[Need]) -> Chosen:
        """As UvCompile.run. The notices of the last call say what is not of that day."""
        today = self._resolver.run(needs)  # a conflict that no date would cure is raised here
        free = {*_UNDATED, *(name for name in self._fetched(today) if not self._release_of_the_day(name))}
        chosen, tried = None, set[str]()
        while chosen is None:
            try:
                chosen = self._run(needs, dict.fromkeys(free, None))
            except NoSolution as failure:
                named = (
                    set(re.findall(r"`([\w.-]+)` was filtered", failure.result.output.partition("\nhint: ")[2])) - free
                )
                if not (named := named or set(today) - free):
                    raise
                free |= named
                continue
            if unfit := {name for name in self._fetched(chosen) if self._is_unfit(chosen[name], needs)} - free - tried:
                tried |= unfit
                free |= self._gaining_by_a_later(unfit, needs, chosen, free)
                chosen = None
        limits: dict[str, str | None] = dict.fromkeys(free, None)
        for name in sorted(free.intersection(self._fetched(chosen)) - set(_UNDATED)):
            self._resolver.uv.context.journal.emit(Progress(f"the nearest release of {name}"))
            chosen = self._earliest(name, needs, limits) or chosen
        self.notices = self._notices(chosen, needs, free)
        return chosen

    def _run(self, needs: Sequence[Need], limits: dict[str, str | None]) -> Chosen:
        days = {
            name: f"{date.fromisoformat(day) + timedelta(1)}T00:00:00Z" if day else False
            for name, day in (limits | {"": self._day}).items()
        }
        return self._resolver.run(needs, days)

    def _fetched(self, chosen: Chosen) -> list[str]:
        """Those that are from an index. Their files are listed here, all at once."""
        names = [each.name for each in self._resolver.fetched(chosen) if not each.is_direct]
        self._listed |= self._resolver.uv.links(names)
        return names

    def _dates(self, name: str) -> dict[Version, str]:
        """The day on which each release of a package came out, apart from yanked ones and pre-releases."""
        links = (each for each in self._listed[name] if each.uploaded and not each.yanked)
        dated = sorted(((link.uploaded, version) for link in links if (version := link.release_of(name))), reverse=True)
        return {version: day for day, version in dated if not version.is_prerelease}

    def _release_of_the_day(self, name: str, needs: Sequence[Need] = ()) -> Version | None:
        limits = [Requirement(each.line).specifier for each in needs if name_in(each.line) == name]
        earlier = (version for version, day in self._dates(name).items() if day <= self._day)
        return max((version for version in earlier if all(version in each for each in limits)), default=None)

    def _is_unfit(self, release: Release, needs: Sequence[Need]) -> bool:
        """Whether it has no wheel, or is older than the day's because that has none."""
        if not (release.is_wheel and (wanted := self._release_of_the_day(release.name, needs))):
            return True
        return Version(release.version) < wanted and not self._has_wheel(release.name, wanted)

    def _has_wheel(self, name: str, version: Version) -> bool:
        return any(each.release_of(name) == version for each in self._wheels(name))

    def _wheels(self, name: str) -> list[sdist.Link]:
        """Those for this Python."""
        python = self._resolver.uv.python
        usable = (each for each in self._listed[name] if not each.yanked and each.runs_on(python))
        return [each for each in usable if sdist.wheel_rank(each.url, python) < sdist.NO_WHEEL]

    def _gaining_by_a_later(self, unfit: set[str], needs: Sequence[Need], chosen: Chosen, free: set[str]) -> set[str]:
        """Those of them that get a later wheel with no date, unless the earlier wheel that they have is nearer."""
        later, gaining = self._run(needs, dict.fromkeys(free | unfit, None)), set()
        for name in (each for each in unfit if each in later and later[each].is_wheel and later[each] != chosen[each]):
            before, after = self._dates(name).get(Version(chosen[name].version)), self._later_days(name)
            is_nearer = (
                chosen[name].is_wheel and before and after and _days(before, self._day) < _days(self._day, after[0])
            )
            if not is_nearer:
                gaining.add(name)
        return gaining

    def _later_days(self, name: str) -> list[str]:
        """Those after that day on which it got a wheel for this Python."""
        return sorted({each.uploaded for each in self._wheels(name) if each.uploaded > self._day})

    def _earliest(self, name: str, needs: Sequence[Need], limits: dict[str, str | None]) -> Chosen | None:
        """Hold a package to the earliest day that gives it a fit wheel. Most often that is one of the first two."""
        days, results = [self._day, *self._later_days(name)], {}

        def works(day: str) -> bool:
            with suppress(NoSolution):
                results[day] = found = self._run(needs, limits | {name: day})
                return (
                    name not in found
                    or not self._is_unfit(found[name], needs)
                    or (day > self._day and self._is_later(found[name]))
                )
            return False

        day = next(filter(works, days[:2]), None) if self._dates(name) else None
        if not day and len(days) > 2 and (at := bisect.bisect_left(days, True, lo=2, key=works)) < len(days):
            day = days[at]
        limits[name] = day
        return results[day] if day else None

    def _is_later(self, release: Release) -> bool:
        return release.is_wheel and any(
            each.uploaded > self._day and sdist.file_name(each.url) == sdist.file_name(release.url)
            for each in self._listed[release.name]
        )

    def _notices(self, chosen: Chosen, needs: Sequence[Need], free: set[str]) -> list[Notice]:
        fetched, notices = self._fetched(chosen), []
        if undated := [name for name in fetched if not self._dates(name)]:
            message = f"The index gives no dates for {', '.join(undated)}, so --as-of has no say there."
            notices.append(Notice("index-without-dates", message, "For dates, use an index that gives upload times."))
        others = []
        for name in (each for each in fetched if each not in (*undated, *_UNDATED)):
            version, wanted = Version(chosen[name].version), self._release_of_the_day(name, needs)
            if version != wanted and (name in free or not (wanted and self._has_wheel(name, wanted))):
                others.append(f"{name} {version} (for {wanted})" if wanted else f"{name} {version} (it had none)")
        if others:
            message = (
                f"Where the release of {self._day} has no wheel for this Python or does not fit, the nearest is used"
            )
            notices.append(Notice("nearest-release", f"{message}: {', '.join(others)}."))
        return notices


def _days(first: str, last: str) -> int:
    return (date.fromisoformat(last) - date.fromisoformat(first)).days
