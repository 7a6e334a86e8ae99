"""Generated repositories, each with a seeded choice of the things that real ones hold."""

import os
import random
import shutil
import subprocess
import tarfile
import zipfile
from dataclasses import dataclass, field
from pathlib import Path

from tests.support.kit import commit, git, write

MODULE = """#include <Python.h>
{head}
static PyObject* answer(PyObject*, PyObject*) {{ return PyLong_FromLong({value}); }}
static PyMethodDef methods[] = {{{{"answer", answer, METH_NOARGS, nullptr}}, {{}}}};
static PyModuleDef definition = {{PyModuleDef_HEAD_INIT, "{name}", nullptr, -1, methods}};
PyMODINIT_FUNC PyInit_{name}() {{ return PyModule_Create(&definition); }}
"""


def module(value, head="", name="_C"):
    return MODULE.format(head=head, value=value, name=name)


def binary(path, function, value):
    """An object, archive or shared library with one function, by the suffix of its path."""
    path.parent.mkdir(parents=True, exist_ok=True)
    made = path.with_suffix(".tmp") if path.suffix == ".a" else path
    flags = ["-shared"] if ".so" in path.suffixes else ["-c"]
    code = f"int {function}(void) {{ return {value}; }}"
    subprocess.run(["gcc", "-fPIC", *flags, "-xc", "-", "-o", made], input=code, text=True, check=True)
    if made != path:
        subprocess.run(["ar", "rcs", path, made], check=True)
        made.unlink()


@dataclass
class Layout:
    """A repository at `top`, with one project. `clean` is the same without the products of an earlier build."""

    top: Path
    seed: int
    python: Path
    traits: list = field(default_factory=list)

    def __post_init__(self):
        self.random = random.Random(self.seed)
        self.subdirectory = self.random.choice(["", "", "ops", "models/ops"])
        self.project = self.top / self.subdirectory
        self.home = self.random.choice(["widget", "src/widget", "python"])
        self.package = self.project / self.home
        self.head, self.terms, self.setup, self.answers = [], ["1"], [], ["_C.answer()"]
        self.extension = {"include_dirs": [], "extra_objects": [], "library_dirs": [], "libraries": []}
        self.extension["extra_link_args"] = []
        self.keywords, self.data, self.ignored = {"version": "1.0"}, [], []
        self.traits = [name for name in TRAITS if self.random.random() < 0.4]
        if "linked_data" in self.traits:  # setuptools cannot pack a tracked link to a folder
            self.keywords["exclude_package_data"] = {"widget": ["configs"]}
        self.package.mkdir(parents=True)
        for name in self.traits:
            getattr(self, name)()
        self._write()
        commit(self.top)
        git(self.top, "add", "--force", ".")
        self._history()
        self.clean = self.top.with_name("clean") / self.top.name
        if self.random.random() < 0.4:
            self._earlier_build()
        else:
            shutil.copytree(self.top, self.clean, symlinks=True)

    def vendored_object(self):
        name = self.random.choice(["vendor/a.o", "vendor/liba.a", "build/liba.a", "third_party/x/build/lib/liba.a"])
        binary(self.project / name, "vendored", self.random.randrange(100))
        self.extension["extra_objects"].append(name)
        self._calls("vendored")

    def vendored_library(self):
        binary(self.package / "lib/libshared.so", "shared", self.random.randrange(100))
        binary(self.package / "lib/libshared.a", "shared", 666)
        self.extension["library_dirs"].append(f"{self.home}/lib")
        self.extension["libraries"].append("shared")
        self.extension["extra_link_args"].append("-Wl,-rpath,$ORIGIN/lib")
        self.data.append("lib/*.so")
        self._calls("shared")

    def library_for_ctypes(self):
        name = self.random.choice(["libplain.so", "libplain.so.1", "plain.cpython-38-x86_64-linux-gnu.so"])
        binary(self.package / name, "plain", self.random.randrange(100))
        self.data.append("*.so*")
        self.answers.append(f"__import__('ctypes').CDLL(__path__[0] + '/{name}').plain()")

    def linked_data(self):
        place = write(
            self.random.choice([self.top, self.project]) / "configs", {"a.yaml": "a: 1", "deep/b.yaml": "b: 2"}
        )
        (self.package / "configs").symlink_to(os.path.relpath(place, self.package))
        self.data += ["configs/*.yaml", "configs/deep/*.yaml"]

    def linked_module(self):
        place = write(self.top / "shared", {"helper.py": "VALUE = 5"}) / "helper.py"
        (self.package / "helper.py").symlink_to(os.path.relpath(place, self.package))

    def header_above(self):
        write(self.top, {"common/value.h": f"#define ABOVE {self.random.randrange(100)}"})
        self.extension["include_dirs"].append(os.path.relpath(self.top / "common", self.project))
        self.head.append('#include "value.h"')
        self.terms.append("ABOVE")

    def source_in_build_folder(self):
        folder = self.random.choice(["build", "dist"])
        write(self.project, {f"{folder}/settings.h": "#define SETTING 7"})
        self.head.append(f'#include "{folder}/settings.h"')
        self.terms.append("SETTING")

    def embedded_commit(self):
        asked = self.random.choice(
            ["rev-parse HEAD", "describe --tags --dirty", "rev-list --count HEAD", "rev-parse --abbrev-ref HEAD"]
        )
        self.setup.append(f"said = subprocess.run('git {asked}', shell=True, stdout=subprocess.PIPE, text=True).stdout")
        self.setup.append(f"open('{self.home}/commit.py', 'w').write('COMMIT = %r' % said)")

    def version_from_tags(self):
        up = os.path.relpath(self.top, self.project)
        del self.keywords["version"]
        self.keywords |= {"use_scm_version": {"root": up, "fallback_version": "0.0.1"}, "include_package_data": True}
        write(self.package, {"tracked.txt": "found by git alone"})

    def ignored_but_tracked(self):
        self.ignored += ["*.so", "*.o", "*.a", "*.yaml", "build/", "dist/", "lib/"]

    def manifest(self):
        write(
            self.project, {"MANIFEST.in": f"recursive-include {self.home} *.json *.so", f"{self.home}/t/x.json": "{}"}
        )
        self.keywords["include_package_data"] = True

    def _calls(self, function):
        self.head.append(f'extern "C" int {function}();')
        self.terms.append(f"{function}()")

    def _write(self, name="_C"):
        keywords = self.keywords | {"package_dir": {"widget": self.home}, "package_data": {"widget": self.data}}
        lines = ["import subprocess", "from setuptools import Extension, setup", *self.setup]
        lines.append(f"extension = Extension('widget.{name}', ['module.cpp'], **{self.extension!r})")
        lines.append(f"setup(name='widget', packages=['widget'], ext_modules=[extension], **{keywords!r})")
        source = module(" + ".join(self.terms), "\n".join(self.head), name)
        init = f"from . import _C\ndef answers():\n    return [{', '.join(self.answers)}]\n"
        write(self.project, {"setup.py": "\n".join(lines), "module.cpp": source, f"{self.home}/__init__.py": init})
        write(self.top, {".gitignore": "\n".join([*self.ignored, "commit.py", "*.egg-info"]), "README": ""})

    def _history(self):
        commit(self.top)
        git(self.top, "tag", *self.random.choice([[], ["-am", "A release"]]), "v2.5.0")
        for _ in range(self.random.randrange(3)):
            commit(self.top)

    def _earlier_build(self):
        """Built in place from other code, perhaps under another name, and committed."""
        self.traits.append("earlier_build")
        self.terms.append("1000")
        self._write(self.random.choice(["_C", "_old"]))
        write(self.package, {"deleted.py": ""})
        argv = [self.python, "setup.py", "-q", "build", "build_ext", "--inplace"]
        subprocess.run(argv, cwd=self.project, check=True, capture_output=True)
        (self.package / "deleted.py").unlink()
        (self.package / "commit.py").unlink(missing_ok=True)
        git(self.top, "checkout", ".")
        products = git(self.top, "ls-files", "--others").splitlines()
        git(self.top, "add", "--force", ".")
        commit(self.top)
        shutil.copytree(self.top, self.clean, symlinks=True)
        git(self.clean, "update-index", "--skip-worktree", *products)
        for name in products:
            (self.clean / name).unlink()

    def given_as(self, form, folder):
        """The target for buildkit, and the folder in which pip is to build the same."""
        inside = f"#subdirectory={self.subdirectory or '.'}"
        if form == "folder":
            return self.project, self.clean / self.subdirectory
        if form == "git":
            return f"git+{self.top.as_uri()}{inside}", self.clean / self.subdirectory
        if form == "tar with .git":
            with tarfile.open(folder / "source.tar.gz", "w:gz") as tar:
                tar.add(self.top, "widget-main")
            return f"{folder / 'source.tar.gz'}{inside}", self.clean / self.subdirectory
        shutil.rmtree(self.clean / ".git")
        git(self.top, "archive", "--prefix=widget-main/", "-o", folder / "source.zip", "HEAD")
        if form == "zip":
            return f"{folder / 'source.zip'}{inside}", self.clean / self.subdirectory
        subprocess.run(["git", "checkout-index", "-a", f"--prefix={folder}/unpacked/"], cwd=self.top, check=True)
        return folder / "unpacked" / self.subdirectory, self.clean / self.subdirectory


TRAITS = ["vendored_object", "vendored_library", "library_for_ctypes", "linked_data", "linked_module", "header_above"]
TRAITS += ["source_in_build_folder", "embedded_commit", "version_from_tags", "ignored_but_tracked", "manifest"]
FORMS = ["folder", "git", "zip", "unpacked", "tar with .git"]


def wheel_contents(path):
    """Its version and files, without the metadata. A compiled module's bytes hold the folder that it was built in."""
    with zipfile.ZipFile(path) as wheel:
        names = [name for name in wheel.namelist() if ".dist-info/" not in name]
        contents = {name: b"" if "/_C." in name else wheel.read(name) for name in names}
    version = path.name.split("-")[1].partition("torch")[0].rstrip("+.")
    return contents | {"version": version}
