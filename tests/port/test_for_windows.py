"""Code from Linux, ported for Windows. mingw-w64 stands for MSVC: it has Windows' sizes of types, and no glibc."""

import os
import re
import shutil
import subprocess
from dataclasses import replace
from types import SimpleNamespace

import pytest

from buildkit import api
from buildkit.compile.backend import for_msvc
from buildkit.port.scan import scan
from buildkit.port.store import apply_ports
from buildkit.workflows.build.request import BuildRequest
from buildkit.workflows.build.resolve import planned_compile
from tests import windows
from tests.support import wine
from tests.support.kit import PROJECTS, build, context, python_says, tiny_project, tool, write


@pytest.fixture
def for_windows(target, tmp_path):
    """Ports a folder in place, as for a target on Windows."""
    example = BuildRequest(str(tiny_project(tmp_path / "example")), api.Options(python=target("cpu")))
    spec = planned_compile(example, context()).spec
    spec = replace(spec, facts=replace(spec.facts, python=replace(spec.facts.python, system="win32")))

    def port(folder):
        porting = scan(folder, folder, spec, context().env, (), standalone=True)
        apply_ports(porting, folder)
        return porting

    return port


def mingw(folder, *flags):
    """The compiler's errors, and the symbols that the object needs."""
    python = wine.python_with_torch()
    searched = [f"-I{python / 'include'}", f"-I{python / 'Lib/site-packages/torch/include'}"]
    argv = [tool("x86_64-w64-mingw32-g++-posix"), "-std=c++17", "-w", *searched, *flags]
    said = subprocess.run([*argv, "-c", "habits.cpp"], cwd=folder, capture_output=True, text=True).stderr
    listing = ["x86_64-w64-mingw32-nm", "--undefined-only", "--demangle", "habits.o"]
    return said, subprocess.run(listing, cwd=folder, capture_output=True, text=True).stdout


def with_msvcs_operators(folder):
    """The errors of sums.h where `and` and `not` are no keywords, but macros of iso646.h."""
    write(folder, {"msvc/iso646.h": "#define and &&\n#define not !\n"})
    argv = [tool("x86_64-w64-mingw32-g++-posix"), "-w", "-fno-operator-names", "-Imsvc", "-fsyntax-only", "-xc++"]
    done = subprocess.run(
        [*argv, "sums.h"], cwd=folder, capture_output=True, text=True, env=os.environ | {"LC_ALL": "C"}
    )
    return done.stderr


def unexported(needed):
    """The types for which the object calls a data_ptr that the real torch_cpu.lib lacks."""
    library = (wine.python_with_torch() / "Lib/site-packages/torch/lib/torch_cpu.lib").read_bytes()
    codes = {"long": b"J", "long long": b"_J"}  # in MSVC's symbols
    kinds = set(re.findall(r"TensorBase::data_ptr<([\w ]+)>", needed))
    assert kinds
    return {kind for kind in kinds if b"??$data_ptr@%s@TensorBase@at@@" % codes[kind] not in library}


@pytest.mark.long
@pytest.mark.heavy
def test_each_habit_fails_as_written_and_passes_once_ported(for_windows, tmp_path):
    folder = shutil.copytree(PROJECTS / "linux_habits", tmp_path / "habits")
    errors, _ = mingw(folder)
    assert all(each in errors for each in ("uint", "ulong", "M_PI")) and "before 'and'" in with_msvcs_operators(folder)
    patched = write(shutil.copytree(folder, tmp_path / "patched"), {"sums.h": "long total(const long*, int);"})
    assert unexported(mingw(patched, "-D_USE_MATH_DEFINES")[1]) == {"long"}
    ids = {each.id for each in for_windows(folder).ports} - {"standard-includes"}
    assert ids == {"posix-types", "posix-long-types", "long-is-64-bits", "math-constants", "operator-words"} | {
        "restrict-keyword",
        "posix-headers",
    }
    errors, needed = mingw(folder)
    assert errors == with_msvcs_operators(folder) == "" and unexported(needed) == set()


@pytest.mark.long
@pytest.mark.heavy
def test_the_habits_answer_alike_on_linux_with_no_port(target):
    env = target("cpu")
    assert build(PROJECTS / "linux_habits", env).ids("ports") == []
    assert python_says(env, "import torch, habits; print(habits.answers())") == str(windows.ANSWERS)


@pytest.mark.parametrize(
    ("code", "ported"),
    [
        ("unsigned long int a; long unsigned b; signed long c;", "uint64_t a; uint64_t b; int64_t c;"),
        ("long long a = 1LL; long double b = 1.5L; // long", "long long a = 1LL; long double b = 1.5L; // long"),
        ("auto a = long(x) + 0xffUL + 2l + LONG_MIN;", "auto a = int64_t(x) + 0xffULL + 2LL + LLONG_MIN;"),
        ('printf("%5ld %lld %lf", a, b, c);', 'printf("%5lld %lld %lf", a, b, c);'),
    ],
)
def test_long_gets_64_bits_everywhere_or_nowhere(code, ported, for_windows, tmp_path):
    alone = tiny_project(tmp_path / "alone", f"#include <cstdio>\n#include <climits>\n{code}")
    assert "long-is-64-bits" not in [each.id for each in for_windows(alone).ports]
    reading = tiny_project(tmp_path / "reading", f"{code}\nauto p = t.accessor<long, 2>();")
    assert f"{ported}\nauto p = t.accessor<int64_t, 2>();" in for_windows(reading).texts["other.cpp"]


@pytest.mark.parametrize(
    "unsure", ['scanf("%ld", p);', 'PyArg_ParseTuple(args, "Ol", &t, p);', "long* q = (long*)v;\n#ifdef _WIN32\n#endif"]
)
def test_a_port_that_could_leave_a_32_bit_read_refuses_and_names_the_lines(unsure, for_windows, tmp_path):
    folder = tiny_project(tmp_path / "old", '#include "more.h"\nauto p = reinterpret_cast<long*>(t.data_ptr());')
    porting = for_windows(write(folder, {"more.h": f"#include <cstdio>\n{unsure}"}))
    (obstacle,) = porting.obstacles
    assert obstacle.certain and re.match(r"other.cpp:3 .*: more.h:2\.$", obstacle.notice.message) and not porting.ports


def test_what_msvc_lacks_is_refused_unless_the_project_guards_it(for_windows, tmp_path):
    (obstacle,) = for_windows(tiny_project(tmp_path / "a", "#include <sys/mman.h>")).obstacles
    assert obstacle.certain and obstacle.notice.message.startswith("other.cpp:2: sys/mman.h")
    guarded = "#ifndef _WIN32\n#include <sys/mman.h>\nuint a = usleep(1);\n#endif\n#ifdef __GNUC__\n__int128 b;\n#endif"
    porting = for_windows(tiny_project(tmp_path / "b", guarded))
    assert (porting.obstacles, porting.ports) == ((), ())


@pytest.fixture
def repaired(monkeypatch):
    """The extension that MSVC is given, and what is announced."""
    said = []
    monkeypatch.setattr(for_msvc.messages, "repaired", lambda _, message: said.append(message))

    def repair(flags, link=(), libraries=("cudart",), new_cuda=False, repairs=()):
        extension = SimpleNamespace(
            sources=["a.cu"], extra_compile_args=flags, extra_link_args=[*link], libraries=[*libraries], library_dirs=[]
        )
        command = SimpleNamespace(extensions=[extension], compiler=SimpleNamespace(link_shared_object=None))
        for_msvc.repair(command, {"conforming_preprocessor": new_cuda, "repairs": repairs})
        return extension, said

    return repair


@pytest.mark.parametrize(
    ("given", "for_cl"),
    [
        ("-O3 -fopenmp -std=c++17 -mavx2", "/O2 /openmp /std:c++17 /arch:AVX2"),
        ("-Ofast -std=gnu++2a -Wall -Wno-unused -fPIC -g -march=native", "/O2 /fp:fast /std:c++20"),
        ("-O2 -DA=1 -Iinc /W3 -W3 -fp:fast -MD -bigobj", "-O2 -DA=1 -Iinc /W3 -W3 -fp:fast -MD -bigobj"),
    ],
)
def test_gccs_flags_are_translated_and_announced(given, for_cl, repaired):
    extension, said = repaired({"cxx": given.split(), "nvcc": ["-O3", "-Xcompiler", given.replace(" ", ",")]})
    assert extension.extra_compile_args["cxx"] == for_cl.split() and bool(said) == (given != for_cl)
    assert " ".join(extension.extra_compile_args["nvcc"]) == " -Xcompiler ".join(["-O3", *for_cl.split()])


def test_what_the_toolkit_and_the_linker_demand(repaired):
    extension, _ = repaired(["-O3"], ["-lcuda", "-fopenmp", "-LTCG", "-LC:/lib"], ["cudart", "m"], new_cuda=True)
    demanded = {"cxx": ["/O2", "/Zc:preprocessor"], "nvcc": ["-O3", "-Xcompiler", "/Zc:preprocessor"]}
    assert extension.extra_compile_args == demanded
    assert (extension.libraries, extension.extra_link_args) == (["cudart", "cuda"], ["-LTCG"])
    assert extension.library_dirs == ["C:/lib"]
    assert repaired(["-fopenmp"], repairs=["openmp-off"])[0].extra_compile_args["cxx"] == []
