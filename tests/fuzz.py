"""`make fuzz`: generated extensions must answer as the project's own build does, before and after an input changes."""

import argparse
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from buildkit import api
from buildkit.base.home import Home
from buildkit.compile.project.environment import ninja_folder
from buildkit.compile.toolchain.view import assemble_view
from tests.support import envs
from tests.support.generator import Project
from tests.support.kit import BUILDKIT

ASK = """import importlib, json, sys, torch
print(json.dumps({name: importlib.import_module(name).answer() for name in sys.argv[1:]}))"""


def disagreements(folder, python, number, seeds, command=BUILDKIT):
    """What differs between `setup.py build_ext` and buildkit, for one project. They share no cache."""
    project, home = Project(folder, number, seeds), Home.at(folder / "home")
    planned = api.plan("example", api.Options(python=python, arch="8.6", mode="full"), home=home.data)
    toolkit = assemble_view(planned.plan.toolkit, planned.facts.cuda_wheels, home)
    plain = {"CUDA_HOME": str(toolkit), "TORCH_CUDA_ARCH_LIST": "8.6", "TORCH_NO_COMPILER_WRAPPER": "1"}
    plain["PATH"] = f"{ninja_folder()}{os.pathsep}{os.environ['PATH']}"
    found, earlier = [], {}
    for step in (1, 2):
        env = (
            os.environ
            | project.set_inputs(step)
            | {"BUILDKIT_HOME": str(home.data), "CCACHE_DIR": str(folder / "ccache")}
        )
        copy = shutil.copytree(project.tree, folder / f"plain{step}")
        _run([python, "setup.py", "build_ext", "--inplace"], copy, env | plain)
        expected = json.loads(_run([python, "-c", ASK, *project.modules], copy, env))
        _run([*command, "build", project.tree, "--python", python, "--arch", "8.6"], folder, env)
        answers = json.loads(_run([python, "-c", ASK, *project.modules], folder, env))
        assert all(expected[name] != earlier.get(name) for name in expected), "the edit must change every answer"
        found += [
            f"{name}, build {step} ({project.edit_name}): {answers[name]}, not {expected[name]}"
            for name in expected
            if answers[name] != expected[name]
        ]
        earlier = expected
    return found


def _run(argv, cwd, env):
    done = subprocess.run(argv, cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, f"{argv} in {cwd}\n{done.stdout[-5000:]}{done.stderr[-1000:]}"
    return done.stdout


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--seeds", type=int, default=200)
    parser.add_argument("--together", type=int, default=10, help="extensions in one project")
    parser.add_argument("--buildkit", type=shlex.split, default=BUILDKIT, help="another release's command")
    arguments, wrong = parser.parse_args(), set()
    end = arguments.first + arguments.seeds
    for first in range(arguments.first, end, arguments.together):
        seeds = range(first, min(first + arguments.together, end))
        with tempfile.TemporaryDirectory() as temporary:
            python = envs.overlay("cuda13", Path(temporary, "env")) / "bin/python"
            found = disagreements(Path(temporary), python, first // arguments.together, seeds, arguments.buildkit)
        wrong |= {line.partition(",")[0] for line in found}
        print("\n".join(found) or f"seeds {seeds[0]} to {seeds[-1]} agree", flush=True)
    print(f"{arguments.seeds - len(wrong)} of {arguments.seeds} seeds agree")
    return bool(wrong)


if __name__ == "__main__":
    sys.exit(main())
