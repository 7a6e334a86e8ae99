"""`make corpus`: build the real sdists of corpus.toml with no recipe and no edit.

Names on the command line choose projects or groups. The exit code is 1 when a result is not the one in the list.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import tomli

from buildkit import api
from buildkit.base import downloads
from buildkit.report.records import store
from buildkit.source import sdist
from buildkit.target.interpreter import probe_python
from buildkit.target.pip_settings import index_settings
from tests.support import envs, kit

PROJECTS = tomli.loads(Path(__file__).with_suffix(".toml").read_text())["projects"]


def sdist_of(release):
    """The file of `name==version`, fetched from the package index once."""
    name, _, version = release.partition("==")
    path, context = envs.KEPT / "sdists" / f"{name}-{version}.tar.gz", kit.context()
    if not path.exists():
        python = probe_python(Path(sys.executable), os.environ)
        settings = index_settings(python, context)
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            link = sdist.find(name, version, python, settings, context)[0]
            downloads.download(link.url, Path(folder, "file"), context, settings.access, link.sha256)
            Path(folder, "file").replace(path)
    return path


def attempt(project, environment):
    """Build one project and run its check. A failure raises."""
    if beside := project.get("beside"):
        kit.pip(environment, "install", *beside)
    if "runs" in project:
        return run_twice(project, environment)
    options = api.Options(
        python=environment, arch="8.6", from_source=True, provision=True, mode=project.get("mode", "full")
    )
    record = api.build(sdist_of(project["release"]), options)
    if check := project.get("check"):
        kit.python_says(environment, f"import torch\ntorch.manual_seed(0)\n{check}")
    return record


def run_twice(project, environment):
    """Run code that compiles as it goes, in the unpacked sdist. The second time, nothing may be compiled."""
    shutil.unpack_archive(sdist_of(project["release"]), environment / "source")
    (folder,) = (environment / "source").iterdir()
    words = ["run", "--python", environment, "--arch", "8.6", "--provision", "--", "python", "-c", project["runs"]]
    first, second = (kit.buildkit(*words, cwd=folder) for _ in range(2))
    assert "compiled at run time" in first.err and "\nx " not in first.err, first.err
    assert "compiled at run time" not in second.err, second.err
    return store.find("last", kit.context().home)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    names, surprises = parser.parse_args().names, 0
    for project in PROJECTS:
        if names and not {project["group"], project["release"].partition("==")[0]} & set(names):
            continue
        start = time.monotonic()
        with tempfile.TemporaryDirectory() as folder:
            try:
                record = attempt(project, envs.overlay(project.get("stack", "cuda13"), Path(folder, "env")))
                built, said = True, " ".join(port.id for port in record.ports) or "no port"
            except api.BuildkitError as error:
                built, said = False, f"{error.id}: {error.message}\n{error.record and error.record.log}"
            except (AssertionError, subprocess.SubprocessError) as error:
                built, said = False, f"its check failed: {error}"
        is_expected = built == ("fails" not in project and "needs" not in project)
        surprises += not is_expected
        verdict = ("builds" if built else "fails") + ", UNEXPECTEDLY" * (not is_expected)
        seconds = time.monotonic() - start
        print(f"{project['group']}: {project['release']} {verdict} ({seconds:.0f} s): {said}", flush=True)
    return int(surprises > 0)


if __name__ == "__main__":
    sys.exit(main())
