"""What programs can depend on, as a set of lines: commands, flags, exit codes, JSON keys and `buildkit.api`."""

import argparse
import dataclasses
import enum
import inspect
import json
import os
import re
import tempfile
import typing
from pathlib import Path

from buildkit import api
from buildkit.cli.arguments import build_parser
from tests.support import envs
from tests.support.kit import PROJECTS, ROOT, buildkit, tiny_project, write


def command_line(parser=None, command="buildkit"):
    """Each command, and each of its arguments with the values that it takes."""
    parser = parser or build_parser()
    yield f"command {command}"
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, subparser in action.choices.items():
                yield from command_line(subparser, f"{command} {name}")
            continue
        repeats = isinstance(action, argparse._AppendAction)
        for name in action.option_strings or [action.metavar or action.dest]:
            yield f"argument {command} {name}: nargs={action.nargs} repeats={repeats} default={action.default}"
            yield from (f"choice {command} {name} {choice}" for choice in action.choices or ())


def python_api():
    """The names of `buildkit.api`, and the members of every class that can be reached from them."""
    waiting, seen = [getattr(api, name) for name in api.__all__], []
    for name in api.__all__:
        yield f"api {name}"
        if inspect.isfunction(function := getattr(api, name)):
            yield from _parameters(name, function)
    while waiting:
        kind = waiting.pop()
        waiting += typing.get_args(kind)
        if inspect.isclass(kind) and kind.__module__.startswith("buildkit") and kind not in seen:
            seen.append(kind)
            yield from _members(kind)
            waiting += typing.get_type_hints(kind).values() if dataclasses.is_dataclass(kind) else ()


def _members(kind):
    if issubclass(kind, enum.Enum):
        yield from (f"api {kind.__name__}.{member.name} = {member.value}" for member in kind)
    else:
        yield from _parameters(kind.__name__, kind.__init__)
    yield from (f"api {kind.__name__}.{name}" for name in vars(kind) if not name.startswith("_"))


def _parameters(name, function):
    for at, parameter in enumerate(inspect.signature(function).parameters.values()):
        place = "keyword" if parameter.kind is parameter.KEYWORD_ONLY else at
        plain = isinstance(parameter.default, (bool, int, float, str, tuple, type(None)))
        yield f"api {name}({parameter.name}): {place}" + (f" = {parameter.default!r}" if plain else "")


def answers(python, folder):
    """Real runs of the commands, against a CPU torch: each one's exit code, error id and JSON keys."""
    tiny, broken = tiny_project(folder / "tiny"), tiny_project(folder / "broken", "#include <cusparse.h>", name="b")
    write(folder, {"buildkit.toml": 'schema = 1\n[[extensions]]\nname = "./tiny"\n', "log": "No module named 'amp_C'"})
    write(folder, {"hollow.toml": 'schema = 1\nname = "h"\nsource.path = "apex"\nmodes.cpp.modules = ["absent"]\n'})
    write(folder, {"apex/setup.py": "from setuptools import setup\nsetup(name='h', version='1', packages=[])"})
    # A revision that nobody has tried gives the plan a warning, whatever the catalogue has tried by now.
    write(folder, {"untried.toml": re.sub(r"(?m)^tried = .*", "", (ROOT / "recipes/apex.toml").read_text())})
    target = ["--python", python]
    runs = {
        "no command": [],
        "unknown command": ["biuld"],
        "plan": ["plan", "untried.toml", *target],
        "plan refused": ["plan", "apex", "--mode", "full", *target],
        "port": ["port", PROJECTS / "legacy_cpu", *target],
        "build fallback": ["build", "apex", "--source", PROJECTS / "apex", *target],
        "build no source": ["build", folder / "absent", *target],
        "build broken": ["build", broken, *target],
        "build hollow": ["build", "hollow.toml", *target],
        "build several": ["build", folder / "absent", tiny, *target],
        "build": ["build", tiny, "--force", *target],
        "plan requirements": ["plan", "-r", write(folder, {"r.txt": "./tiny"}) / "r.txt", *target],
        "env": ["env", *target],
        "run nothing": ["run", *target],
        "report": ["report"],
        "report all": ["report", "--all", "--out", "wiki"],
        "logs": ["logs"],
        "logs one": ["logs", "last"],
        "replay": ["replay", "last", *target],
        "sync": ["sync", *target],
        "sync check": ["sync", "--check", *target],
        "list": ["list", *target],
        "list toml": ["list", "--toml", *target],
        "rebuild": ["rebuild", "tiny", "--force", *target],
        "remove": ["remove", "tiny", *target],
        "remove absent": ["remove", "tiny", *target],
        "index": ["index"],
        "bundle": ["bundle", tiny, "--no-build", *target],
        "bundle unpack": ["bundle", "--unpack", "buildkit-bundle.tar"],
        "matrix": ["matrix", tiny, "--torch", "0.0.1"],
        "recipes": ["recipes"],
        "recipes show": ["recipes", "show", "apex"],
        "recipes check": ["recipes", "check", "hollow.toml"],
        "recipes new": ["recipes", "new", tiny],
        "doctor": ["doctor", *target],
        "advise": ["advise", "--torch", "2.5.1", "--cuda", "12.1", "--os", "linux"],
        "advise impossible": ["advise", "--torch", "2.1.0", "--cuda", "10.2", "--os", "linux"],
        "advise wheel": ["advise", "--wheel", "a-1-cp27-cp27m-win_amd64.whl", *target],
        "explain": ["explain", "log", *target],
        "toolkit list": ["toolkit", "list", *target],
        "toolkit install": ["toolkit", "install", "9.0"],
        "cache info": ["cache", "info"],
        "cache prune": ["cache", "prune", "--all"],
        "completion": ["completion", "bash"],
    }
    builds = []
    for name, words in runs.items():
        ran = buildkit(*words, "--json", code=None, cwd=folder)
        builds += [ran.json["id"]] if name in ("build fallback", "build") else []
        yield from _answer(name, ran)
    yield from _answer("diff", buildkit("diff", *builds, "--json"))


def _answer(name, ran):
    yield f"exit {name}: {ran.code} {(ran.json.get('error') or {}).get('id')}"
    yield f"json {name}: {json.dumps(sorted(set(_keys(ran.json))))}"


def _keys(value, path=""):
    if isinstance(value, list):
        for item in value:
            yield from _keys(item, f"{path}[]")
    elif isinstance(value, dict):
        for name, item in value.items():
            yield f"{path}.{name}"
            if name not in ("entries", "features", "parts", "newest_host", "variables"):  # their keys are data
                yield from _keys(item, f"{path}.{name}")


def promises(lines):
    """With one line for each exit code, error id and JSON key, so that a set of them can be compared."""
    for line in lines:
        if line.startswith("json "):
            name, _, keys = line.partition(": ")
            yield from (f"{name}: {key}" for key in json.loads(keys))
        elif line.startswith("exit "):
            code, _, error = line.rpartition(" ")
            yield from [code] if error == "None" else [code, line]  # an answer may gain an error's id, but not lose it
        else:
            yield line


def extend_snapshots():
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        os.environ["BUILDKIT_HOME"] = str(folder / "home")
        now = {
            "interface.txt": [*command_line(), *python_api()],
            "answers.txt": list(answers(envs.overlay("cpu", folder / "env"), folder)),
        }
    for name, lines in now.items():
        path = Path(__file__).with_name(name)
        known = set(promises(path.read_text().splitlines()))
        with path.open("a") as snapshot:
            snapshot.writelines(f"{line}\n" for line in lines if not known.issuperset(promises([line])))


if __name__ == "__main__":
    extend_snapshots()
