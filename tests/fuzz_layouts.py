"""`make fuzz`: a generated repository must give the wheel that `pip wheel --no-build-isolation` gives."""

import argparse
import json
import os
import shlex
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from tests.support import envs
from tests.support.kit import BUILDKIT
from tests.support.layouts import FORMS, Layout, wheel_contents


def with_build_tools(folder):
    """An environment in which pip can build each layout."""
    python = envs.overlay("cpu", folder) / "bin/python"
    _run(
        [sys.executable, "-m", "pip", "--python", python, "install", "-q", "--upgrade", "setuptools", "setuptools-scm"]
    )
    return python


def disagreement(seed, python, folder, command=BUILDKIT):
    """What differs between pip's wheel and ours for one seed, or nothing."""
    layout, form = Layout(folder / "made/widget", seed, python), FORMS[seed % len(FORMS)]
    target, for_pip = layout.given_as(form, folder)
    flags = ["--no-build-isolation", "--no-deps", "--no-cache-dir", "-w", folder / "pip"]
    _run([sys.executable, "-m", "pip", "--python", python, "wheel", *flags, for_pip])
    argv = [*command, "build", target, "--python", python, "--no-install", "--out", folder / "ours"]
    done = subprocess.run(argv, capture_output=True, text=True)
    about = f"seed {seed} ({form}: {', '.join(layout.traits)})"
    if done.returncode:
        return f"{about} failed: {done.stderr[-600:]}"
    theirs, ours = (_described(next((folder / each).glob("*.whl")), python) for each in ("pip", "ours"))
    differing = {
        name: (theirs.get(name), ours.get(name)) for name in theirs | ours if theirs.get(name) != ours.get(name)
    }
    return f"{about}: pip's and ours differ in {str(differing)[:600]}" if differing else None


def _described(wheel, python):
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(wheel.parent / "unpacked")
    answers = _run([python, "-c", "import widget; print(widget.answers())"], cwd=wheel.parent / "unpacked")
    return wheel_contents(wheel) | {"answers": json.loads(answers)}


def _run(argv, **options):
    done = subprocess.run(argv, capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{argv}\n{done.stdout[-2000:]}{done.stderr[-2000:]}"
    return done.stdout


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--seeds", type=int, default=200)
    parser.add_argument("--buildkit", type=shlex.split, default=BUILDKIT, help="another release's command")
    arguments, wrong = parser.parse_args(), 0
    with tempfile.TemporaryDirectory() as shared:
        os.environ["BUILDKIT_HOME"] = f"{shared}/home"
        python = with_build_tools(Path(shared, "env"))
        for seed in range(arguments.first, arguments.first + arguments.seeds):
            with tempfile.TemporaryDirectory() as folder:
                found = disagreement(seed, python, Path(folder), arguments.buildkit)
            print(found or f"seed {seed} agrees", flush=True)
            wrong += bool(found)
    print(f"{arguments.seeds - wrong} of {arguments.seeds} layouts agree with pip")
    return bool(wrong)


if __name__ == "__main__":
    sys.exit(main())
