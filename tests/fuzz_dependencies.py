"""`make fuzz`: on a generated index and requirements files, each line must hold whenever pip finds a solution."""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
from importlib.metadata import distributions
from pathlib import Path
from unittest import mock

from packaging.requirements import Requirement

from buildkit import api
from tests.support import envs
from tests.support.indexes import Index
from tests.support.kit import installed_files, pip, write

NAMES = ("aa", "bb", "cc", "dd", "ee", "ff")
LIMITS = ("", "", "", "", ">=2", ">=2", "<3", "<3", "<2", "==2.0", "!=3.0", "~=1.0", ">1,<4")
MARKERS = ("", "", "", "", "", "; python_version >= '3'", "; sys_platform == 'none'")


class Case:
    """An index, what is installed of it already, and requirements files. `lines` and `limits` are what they ask."""

    def __init__(self, seed, folder):
        self._random, self.index = random.Random(seed), Index(folder / "index")
        self.for_other_pythons = set()
        wheels = [path for name in NAMES for path in self._releases(name)]
        self.present = {path.name[:2]: path for path in self._random.sample(wheels, self._random.randint(0, 3))}
        self.lines = [self._line(self._random.choice(NAMES)) for _ in range(self._random.randint(1, 4))]
        self.limits = [
            name + self._random.choice(LIMITS) for name in self._random.sample(NAMES, self._random.randint(0, 2))
        ]
        options = self._random.choice(["", "", "", "--pre\n", "--only-binary :all:\n", "--prefer-binary --pre\n"])
        first, *others = (self._spelt(line) for line in self.lines)
        texts = {"requirements.txt": f"{options}-c more/limits.txt\n{first}\n-r more/base.txt\n"}
        write(folder, texts | {"more/base.txt": "\n".join(others), "more/limits.txt": "\n".join(self.limits)})
        self.file = folder / "requirements.txt"

    def _line(self, name, marker=None):
        pick = self._random.choice
        return name + pick(["", "", "", "[x]"]) + pick(LIMITS) + (pick(MARKERS) if marker is None else marker)

    def _releases(self, name):
        pick, found = self._random.choice, []
        for version in ["1.0", "2.0", "3.0", *self._random.sample(["1.5", "2.5", "4.0rc1"], 1)]:
            later = [each for each in NAMES if each > name or (each != name and self._random.random() < 0.1)]
            requires = [self._line(each) for each in self._random.sample(later, min(len(later), pick([0, 1, 1, 2])))]
            requires.append(self._line(pick([each for each in NAMES if each != name]), "; extra == 'x'"))
            marks = pick([{}] * 12 + [{"yanked": True}, {"pythons": "<3.6"}, {"tag": "cp27-cp27m-linux_x86_64"}])
            path = self.index.wheel(name, version, *requires, **marks)
            found += [] if marks else [path]
            if marks.keys() - {"yanked"}:
                self.for_other_pythons.add((name, version))
        return found

    def _spelt(self, line):
        return self._random.choice(
            [line, line, f"{line}  # why", line[:2].upper() + line[2:], f"{line[:2]} \\\n {line[2:]}"]
        )


def unmet(case, environment):
    """The lines and limits that an environment does not meet, and what its packages require in turn."""
    present = {each.name: each for each in distributions(path=[str(envs.site_of(environment))])}
    waiting = [(line, "") for line in case.lines]
    found = [f"{name} runs here" for name, each in present.items() if (name, each.version) in case.for_other_pythons]
    for line, extra in waiting:
        wanted = Requirement(line)
        if wanted.marker and not wanted.marker.evaluate({"extra": extra}):
            continue
        if wanted.name not in present or not wanted.specifier.contains(present[wanted.name].version, prereleases=True):
            found.append(line)
            continue
        further = [(each, name) for each in present[wanted.name].requires or () for name in ("", *wanted.extras)]
        waiting += [each for each in further if each not in waiting]
        limits = (each for each in map(Requirement, case.limits) if each.name == wanted.name)
        found += [str(each) for each in limits if not each.specifier.contains(present[each.name].version, True)]
    return found


def outcome(seed, folder):
    """How one seed went: `same`, `valid`, `refused`, `announced`, or else what is wrong."""
    case, environment = Case(seed, folder), envs.overlay(None, folder / "env")
    with mock.patch.dict(os.environ, case.index.variables()):
        if case.present:
            pip(environment, "install", "--no-deps", *case.present.values())
        argv = [sys.executable, "-m", "pip", "--python", environment / "bin/python", "install", "--quiet", "--dry-run"]
        theirs = subprocess.run([*argv, "--report", "-", "-r", case.file], capture_output=True, text=True)
        before, said = installed_files(environment), []
        try:
            api.build_all(requirements=[case.file], options=api.Options(python=environment), listener=said.append)
        except api.BuildkitError as error:
            if installed_files(environment) != before:
                return f"a refusal changed the environment: {error.message}"
            if theirs.returncode:
                return "refused"
            # pip breaks the pin of an installed package with a warning. We refuse, and name it.
            return "announced" if "is from the installed" in error.message else f"pip has a solution: {error.message}"
    is_set_aside = any(getattr(each, "id", "") == "old-pin-set-aside" for each in said)
    if lacking := unmet(case, environment):
        return "announced" if is_set_aside and theirs.returncode else f"not met: {lacking}"
    if theirs.returncode:
        return "valid"
    ours = {each.name: each.version for each in distributions(path=[str(envs.site_of(environment))])}
    chosen = {each["metadata"]["name"]: each["metadata"]["version"] for each in json.loads(theirs.stdout)["install"]}
    return (
        "same" if ours == {name: path.name.split("-")[1] for name, path in case.present.items()} | chosen else "valid"
    )


GOOD = ("same", "valid", "refused", "announced")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--seeds", type=int, default=500)
    arguments, results = parser.parse_known_args()[0], []
    for seed in range(arguments.first, arguments.first + arguments.seeds):
        with tempfile.TemporaryDirectory() as folder:
            os.environ["BUILDKIT_HOME"] = f"{folder}/home"
            results.append(outcome(seed, Path(folder)))
        print(f"seed {seed}: {results[-1]}", flush=True)
    wrong = sum(each not in GOOD for each in results)
    print(", ".join(f"{results.count(each)} {each}" for each in GOOD) + f", {wrong} wrong")
    return bool(wrong)


if __name__ == "__main__":
    sys.exit(main())
