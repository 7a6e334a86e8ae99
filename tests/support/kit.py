"""Running buildkit as a user does, and making what it is run on."""

import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
import time
import zipfile
from dataclasses import dataclass
from pathlib import Path

import pytest

from buildkit.base.context import Context
from tests.support import envs

ROOT = Path(__file__).parents[2]
PROJECTS = ROOT / "tests/projects"
EXAMPLE = ROOT / "recipes/example"
_CONTEXTS = []  # whose scratch folders have to outlast the call
BUILDKIT = [sys.executable, "-m", "buildkit"]


def context(root=None):
    """With the variables as they are now."""
    _CONTEXTS.append(Context.create(os.environ, root=root))
    return _CONTEXTS[-1]


def lacking(what):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"this test needs {what}")


def tool(name):
    return shutil.which(name) or lacking(name)


@dataclass
class Ran:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def said(self):
        return self.out + self.err

    @property
    def record(self):
        return json.loads(Path(self.json["record"]).read_text())

    def ids(self, key):
        return [each["id"] for each in self.json[key]]


def buildkit(*words, code=0, env=None, stdin=b"", cwd=None, before=(), **options):
    argv = [*before, *BUILDKIT, *map(str, words)]
    changed = {**os.environ, **{name: str(value) for name, value in (env or {}).items()}}
    done = subprocess.run(argv, input=stdin, capture_output=True, env=changed, cwd=cwd, timeout=1500, **options)
    ran = Ran(done.returncode, done.stdout.decode(), done.stderr.decode())
    assert code is None or ran.code == code, ran.said
    return ran


def build(target, python, *words, **options):
    return buildkit("build", target, "--python", python, "--json", *words, **options)


def python_says(environment, code):
    done = subprocess.run([environment / "bin/python", "-c", code], capture_output=True, text=True, cwd="/")
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def installed_files(environment):
    site = envs.site_of(environment)
    paths = [
        path for path in site.rglob("*") if path.is_file() and not {".buildkit-swap", "__pycache__"} & set(path.parts)
    ]
    return {path.relative_to(site): path.read_bytes() for path in paths}


def write(folder, contents):
    for name, text in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder


def script(path, body):
    write(path.parent, {path.name: f"#!/bin/sh\n{body}\n"})
    path.chmod(0o755)
    return path


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))


def git(folder, *words):
    identity = [
        "-c",
        "user.name=buildkit tests",
        "-c",
        "user.email=tests@example.invalid",
        "-c",
        "protocol.file.allow=always",
    ]
    return subprocess.run(
        [tool("git"), *identity, "-C", folder, *words], check=True, capture_output=True, text=True
    ).stdout.strip()


def commit(folder):
    git(folder, "init", "-q", "-b", "master")
    git(folder, "add", "-A")
    git(folder, "commit", "-qm", "A change", "--allow-empty")
    return git(folder, "rev-parse", "HEAD")


def zipped(folder, path, top="project-master/"):
    with zipfile.ZipFile(path, "w") as archive:
        for each in sorted(folder.rglob("*")):
            if each.is_file() and ".git" not in each.parts:
                archive.writestr(top + each.relative_to(folder).as_posix(), each.read_bytes())
    return path


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return found


def tiny_project(folder, body="", setup="", name="tiny"):
    """A C++ extension with no torch headers, which compiles in a moment."""
    module = (PROJECTS / "apex/csrc/module.cpp").read_text()
    return write(
        folder,
        {
            "setup.py": "from setuptools import setup\n"
            "from torch.utils.cpp_extension import BuildExtension, CppExtension\n"
            f"{setup}\nsetup(name='{name}', version='1.0', cmdclass={{'build_ext': BuildExtension}},\n"
            f"      ext_modules=[CppExtension('{name}', ['module.cpp', 'other.cpp'])])\n",
            "module.cpp": module,
            "other.cpp": f"int other() {{ return 1; }}\n{body}\n",
        },
    )


def python_project(folder, contents, name="pkg", version="1.0", setup="", **keywords):
    """A project with nothing to compile, of the top-level packages and modules in `contents`."""
    modules = [path[:-3] for path in contents if path.endswith(".py") and "/" not in path]
    keywords = {"name": name, "version": version, "py_modules": modules, **keywords}
    script = f"import os\nfrom setuptools import find_packages, setup\n{setup}\n"
    script += f"setup(packages=find_packages(), **{keywords!r})\n"
    return write(folder, {"setup.py": script, **contents})


def wheel_file(folder, name, version, contents, *requires, tag="py3-none-any", more=""):
    info = f"{name}-{version}.dist-info"
    metadata = [
        f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{more}",
        *(f"Requires-Dist: {each}\n" for each in requires),
    ]
    members = contents | {f"{info}/METADATA": "".join(metadata)}
    members[f"{info}/WHEEL"] = f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n"
    members[f"{info}/RECORD"] = "".join(f"{member},,\n" for member in (*members, f"{info}/RECORD"))
    folder.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path := folder / f"{name}-{version}-{tag}.whl", "w") as wheel:
        for member, text in members.items():
            wheel.writestr(member, text)
    return path


def pip(environment, *words, **options):
    argv = [sys.executable, "-m", "pip", "--python", environment / "bin/python", "--quiet", *words]
    done = subprocess.run(argv, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr


def as_user(number):
    """Words that make root another user who may read anything, since the interpreters may lie in root's home."""
    if os.getuid():
        lacking("root, to act as other users")
    rights = ["--securebits=+no_setuid_fixup", "--bounding-set=-all,+dac_read_search"]
    rights += [f"--{kind}-caps=+dac_read_search" for kind in ("inh", "ambient")]
    return [tool("setpriv"), f"--reuid={number}", "--regid=65534", "--clear-groups", *rights]


def stored_bytes(*places):
    """Every file under these, with each member of a zip or tar file as a file of its own."""
    found = {}

    def add(name, data):
        found[name] = data
        if zipfile.is_zipfile(io.BytesIO(data)) and data.startswith(b"PK"):
            with zipfile.ZipFile(io.BytesIO(data)) as archive:
                for member in archive.namelist():
                    add(f"{name}!{member}", archive.read(member))
        elif name.endswith(".tar"):
            with tarfile.open(fileobj=io.BytesIO(data)) as archive:
                for member in (each for each in archive if each.isfile()):
                    add(f"{name}!{member.name}", archive.extractfile(member).read())

    for path in (each for place in places for each in (place, *place.rglob("*")) if each.is_file()):
        add(str(path), path.read_bytes())
    return found
