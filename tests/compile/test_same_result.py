"""An accelerated or cached build answers as the project's own would. Every answer comes from host code."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from buildkit.base import files
from buildkit.provide.toolkits import conda
from tests import fuzz
from tests.support import envs, servers
from tests.support.compilers import meeting_compiler, meetings
from tests.support.generator import MODULE
from tests.support.kit import ROOT, build, buildkit, context, edit, python_says, script, tool, write

SETUP = """import os
from setuptools import setup
from torch.utils import cpp_extension as ce
flags, more, Build, names = [], {{}}, ce.BuildExtension, ["ext"]
{habit}
setup(name="ext", version="1", cmdclass={{"build_ext": Build}}, ext_modules=[
    ce.{kind}Extension(name, [name + ".cpp", *{sources}],
                       extra_compile_args={{"cxx": flags[:], "nvcc": flags[:]}}, **more)
    for name in names])
"""
SWITCH = "#ifndef N\n#define N 0\n#endif\nunsigned one() { return N; }\n"
KERNEL = "\nstatic __global__ void kernel(int* x) { *x = 1; }\nvoid* keep_{0}() { return (void*)kernel; }\n"
cuda = pytest.mark.heavy
slow = pytest.mark.slow


@pytest.fixture
def project(tmp_path, target, request):
    """Writes a project whose module answers [one(), two()], and returns a function that builds it and asks."""

    def make(contents, habit="", suffix="cpp"):
        if suffix == "cu":
            request.getfixturevalue("nvcc13")
        tree, env = tmp_path / "project", target("cuda13" if suffix == "cu" else "cpu")
        bodies = {name: contents.get(name, f"unsigned {name}() {{ return 0; }}") for name in ("one", "two")}
        sources = {
            f"{name}.{suffix}": f"{body}\n" + KERNEL.replace("{0}", name) * (suffix == "cu")
            for name, body in bodies.items()
        }
        habit = habit.replace("{outside}", str(tmp_path / "outside"))
        setup = SETUP.format(habit=habit, kind="CUDA" if suffix == "cu" else "Cpp", sources=list(sources))
        modules = {
            f"{name}.cpp": MODULE.format(name=name, declared="unsigned one(), two();", parts="one, two")
            for name in ("ext", "other")
        }
        write(
            tree,
            {"setup.py": setup} | modules | sources | {name: text for name, text in contents.items() if "." in name},
        )

        def answer(*flags, module="ext", **variables):
            answer.ran = build(tree, env, *["--arch", "8.6"] * (suffix == "cu"), *flags, env=variables)
            needs_torch = suffix == "cu" or any("torch/" in text for text in contents.values())
            return python_says(
                env, f"{'import torch; ' if needs_torch else ''}import {module}; print({module}.answer())"
            )

        answer.tree, answer.env = tree, env
        return answer

    return make


def counting(header):
    return {"state.h": header} | {
        name: f'#include "state.h"\nunsigned {name}() {{ return next(); }}' for name in ("one", "two")
    }


@pytest.mark.long(after=2)
@cuda
@pytest.mark.parametrize(
    ("contents", "habit", "expected"),
    [
        pytest.param(
            {"one": SWITCH}, 'os.environ["NVCC_APPEND_FLAGS"] = "-DN=4"', [4, 0], id="variable set by setup.py"
        ),
        pytest.param(
            {"one": SWITCH},
            "writer = ce._write_ninja_file\n"
            "ce._write_ninja_file = lambda cuda_cflags, **rest: writer(cuda_cflags=[*cuda_cflags, '-DN=4'], **rest)",
            [4, 0],
            id="patched ninja writer",
        ),
        pytest.param(
            counting("static int next() { static int calls{0}; return ++calls; }"), "", [1, 1], id="braced static"
        ),
        pytest.param(
            counting(
                "#ifdef __CUDA_ARCH__\nint next();\n#else\nstatic int n;\nstatic int next() { return ++n; }\n#endif"
            ),
            "",
            [1, 1],
            id="host-only static",
        ),
        pytest.param(
            {
                "n.h": "#undef N\n#define N 4",
                "one": '#include "n.h"\nunsigned one() { return N; }',
                "two": SWITCH.replace("one", "two") + '#include "n.h"',
            },
            "",
            [4, 0],
            id="macro from a later include",
        ),
        pytest.param(
            {name: f"unsigned {name}() {{ return __COUNTER__; }}" for name in ("one", "two")}, "", [0, 0], id="counter"
        ),
    ],
)
def test_the_first_build(contents, habit, expected, project):
    assert project(contents, habit, "cu")() == str(expected)


HOST_ONLY = "#define NAMED <n.h>\n#ifndef __CUDA_ARCH__\n#include NAMED\n#endif\n" + SWITCH


@pytest.mark.long(after=1)
@cuda
@pytest.mark.parametrize("place", ["n.h", "../outside/n.h"])
def test_a_header_that_only_the_host_pass_reads(place, project):
    tool("ccache")  # which by itself sees only the device's pass
    answer = project({"one": HOST_ONLY, place: "#define N 1"}, 'flags += ["-I" + os.getcwd(), "-I{outside}"]', "cu")
    assert answer() == "[1, 0]"
    write(answer.tree, {place: "#define N 2"})
    assert answer() == "[2, 0]"


@pytest.mark.long
@cuda
@pytest.mark.parametrize("habit", ["", 'os.environ["NVCC_APPEND_FLAGS"] = "-t0"'])
def test_nvccs_own_threads_hide_no_pass(habit, project):
    answer = project({"one": HOST_ONLY, "../outside/n.h": "#define N 1"}, f'flags += ["-I{{outside}}"]\n{habit}', "cu")
    edit(answer.tree / "setup.py", '"nvcc": flags[:]', '"nvcc": [*flags, "--threads", "4"]')
    assert answer() == answer() == "[1, 0]" and answer.ran.json["unchanged"]
    write(answer.tree, {"../outside/n.h": "#define N 2"})
    assert answer() == "[2, 0]"


@pytest.mark.long(after=1)
@slow
@pytest.mark.parametrize("flags", [[], ["--no-accel"]])
def test_a_header_outside_the_project(flags, project):
    habit = 'flags += ["-I{outside}/first", "-isystem", "{outside}/second"]'
    answer = project({"one": "#include <n.h>\n" + SWITCH, "../outside/second/n.h": "#define N 1"}, habit)
    assert answer(*flags) == answer(*flags) == "[1, 0]"
    assert answer.ran.json["unchanged"] and "compare" not in answer.ran.record["timings"]
    write(
        answer.tree,
        {"../outside/second/n.h": "#define N 2", "../buildkit.toml": 'schema = 1\nextensions = [{name = "./project"}]'},
    )
    if not flags:
        assert "outside the source" in buildkit("sync", "--check", "--python", answer.env, cwd=answer.tree, code=3).out
    assert answer(*flags) == "[2, 0]"
    write(answer.tree, {"../outside/first/n.h": "#define N 3"})  # which hides the other
    assert answer(*flags) == "[3, 0]"


@pytest.mark.long(after=2)
@slow
@pytest.mark.parametrize(
    "reading",
    [
        'os.environ.copy()["N"]',
        '{**os.environ}["N"]',
        'os.environ["USER"]',
        'os.popen("echo $N").read().strip()',
        'open("{outside}/n.txt").read()',
        'str(1 + os.path.exists("{outside}/2.txt"))',
        'str(len(__import__("glob").glob("{outside}/?.txt")) - 1)',
        'str(1 + bool(__import__("distutils.spawn").spawn.find_executable("2.txt", "{outside}")))',
        'str(len([name for name in os.listdir("{outside}/..") if name.endswith(".txt")]))',
    ],
)
def test_what_setup_py_reads_out_of_sight(reading, project):
    answer = project({"one": SWITCH}, f'flags.append("-DN=" + {reading})')
    for number in "12":
        write(answer.tree, {"../outside/n.txt": number, f"../outside/{number}.txt": "", f"../{number}.txt": ""})
        assert answer(N=number, USER=number, UNREAD="hunter2") == f"[{number}, 0]"
    assert "hunter2" not in str(answer.ran.record["inputs"])
    assert answer(N="2", USER="2") == "[2, 0]" and answer.ran.json["unchanged"]


@slow
def test_a_file_that_setup_py_generates_from_what_is_out_of_sight(project):
    answer = project(
        {"one": '#include "n.h"\n' + SWITCH}, 'open("n.h", "w").write("#define N " + dict(os.environ)["N"])'
    )
    assert (answer(N="1"), answer(N="2")) == ("[1, 0]", "[2, 0]")


@pytest.mark.long
@slow
def test_a_folders_times_and_empty_subfolders_count(project):
    habit = """if os.path.getmtime("n.txt") > os.path.getmtime("n.h"):
    open("n.h", "w").write(open("n.txt").read())
flags.append("-DM=%d" % os.path.isdir("third_party"))"""
    contents = {"one": '#include "n.h"\n' + SWITCH, "two": "unsigned two() { return M; }"}
    answer = project(contents | {"n.h": "#define N 1", "n.txt": "#define N 2"}, habit)
    os.utime(answer.tree / "n.txt", (1e9, 1e9))
    assert answer() == "[1, 0]"
    os.utime(answer.tree / "n.txt")
    assert answer() == "[2, 0]"
    (answer.tree / "third_party").mkdir()
    assert answer() == "[2, 1]"


@pytest.mark.long
@slow
def test_the_users_own_settings_for_setuptools(project, tmp_path):
    answer = project({"one": SWITCH})
    assert answer(HOME=tmp_path) == "[0, 0]"
    write(tmp_path, {".pydistutils.cfg": "[build_ext]\ndefine = N\n"})
    assert answer(HOME=tmp_path) == "[1, 0]"


@pytest.mark.long
@slow
def test_a_switch_named_like_a_secret_reaches_the_build_and_a_secret_is_said_not_to(project):
    habit = 'flags.append("-DN=" + os.getenv("QUANT_PER_TOKEN", "0") + os.getenv("MY_TOKEN", ""))'
    answer = project({"one": SWITCH}, habit)
    assert answer(QUANT_PER_TOKEN="1", MY_TOKEN="hunter2") == "[1, 0]"
    assert ["MY_TOKEN" in each["message"] for each in answer.ran.record["warnings"]].count(True) == 1


@slow
def test_a_library_compiled_and_linked_in_one_step_and_a_tool_that_writes_beside_it(project):
    habit = """import subprocess, sys
class Build(Build):
    def build_extension(self, ext):
        super().build_extension(ext)
        subprocess.check_call(["g++", "-shared", "-I{outside}", "k.cpp", "-o", self.build_lib + "/libk.so"])
        subprocess.check_call([sys.executable, "-c", "", "-o", self.build_lib])"""
    answer = project({"k.cpp": '#include <n.h>\nextern "C" int n() { return N; }'}, habit)
    library = envs.site_of(answer.env) / "libk.so"
    for number in "12":
        write(answer.tree, {"../outside/n.h": f"#define N {number}"})
        answer()
        assert python_says(answer.env, f"import ctypes; print(ctypes.CDLL({str(library)!r}).n())") == number


@pytest.mark.long
@slow
def test_a_wheel_is_not_used_with_another_environments_rpath(project, target):
    answer = project({}, 'import sys; more = dict(runtime_library_dirs=[sys.prefix + "/lib"])')
    answer()
    other = envs.overlay("cpu", answer.env.with_name("other"))
    build(answer.tree, other)
    assert bytes(other / "lib") in next(envs.site_of(other).glob("ext.*.so")).read_bytes()


@pytest.mark.long
@slow
def test_setup_py_may_read_its_input_and_compile_in_forked_workers(project):
    habit = """import multiprocessing, sys
from distutils.ccompiler import CCompiler
assert sys.stdin.read() == ""
def work(job):
    compiler._compile(*job, ".cpp", ["-c", *options], ["-DN=4"], [])
def in_workers(self, sources, output_dir, macros, include_dirs, **rest):
    global compiler, options
    compiler, (_, objects, _, options, _) = self, self._setup_compile(output_dir, macros, include_dirs, sources, [], [])
    forking = multiprocessing.get_context("fork")
    with forking.Pool(1) as pool:
        assert pool.map(os.system, ["true"]) == [0]
    workers = [forking.Process(target=work, args=[job]) for job in zip(objects, sources)]
    for step in (forking.Process.start, forking.Process.join):
        list(map(step, workers))
    return objects
CCompiler.compile, Build = in_workers, Build.with_options(use_ninja=False)"""
    assert project({"one": SWITCH}, habit)() == "[4, 0]"


@pytest.mark.long
@slow
def test_a_shared_library_that_now_stands_for_another_version(project, tmp_path):
    more = 'more = dict(libraries=["n"], library_dirs=["{outside}"], runtime_library_dirs=["{outside}"])'
    answer = project({"one": 'extern "C" int n();\nunsigned one() { return n(); }'}, more)
    for number in (1, 2):
        write(tmp_path / "outside", {"n.c": f"int n() {{ return {number}; }}"})
        command = "gcc -shared n.c -Wl,-soname,{0} -o {0} && ln -sf {0} libn.so".format(f"libn.so.{number}")
        subprocess.run(command, shell=True, cwd=tmp_path / "outside", check=True)
        assert answer() == f"[{number}, 0]"


@slow
def test_a_static_library_outside_the_project(project, tmp_path):
    answer = project(
        {"one": 'extern "C" int n();\nunsigned one() { return n(); }'},
        'more = dict(libraries=["n"], library_dirs=["{outside}"])',
    )
    for number in (1, 2):
        write(tmp_path / "outside", {"n.c": f"int n() {{ return {number}; }}"})
        subprocess.run("gcc -fPIC -c n.c && ar rcs libn.a n.o", shell=True, cwd=tmp_path / "outside", check=True)
        assert answer() == f"[{number}, 0]"


@slow
def test_a_compiler_script_that_changes(project, tmp_path):
    answer = project({"one": SWITCH})
    for number in (1, 2):
        compiler = script(tmp_path / "wrap/g++", f'exec {tool("g++")} -DN={number} "$@"')
        assert answer(CXX=compiler) == f"[{number}, 0]"


@slow
def test_two_extensions_generate_one_header_and_no_step_runs_twice(project):
    habit = """names = ["ext", "other"]
class Build(Build):
    def build_extension(self, ext):
        with open("n.h", "a") as header: header.write("#undef N\\n#define N %d\\n" % os.path.getsize("n.h"))
        super().build_extension(ext)"""
    answer = project({"one": '#include "n.h"\n' + SWITCH}, habit)
    assert (answer(), answer(module="other")) == ("[0, 0]", "[21, 0]")


@slow
def test_a_files_name_keeps_its_shape_and_a_string_its_dots(project):
    habit = """names = ["ext", "other"]
class Build(Build):
    def build_extension(self, ext):
        ext.extra_compile_args["cxx"].append("-DWITH_" + ext.name)
        super().build_extension(ext)"""
    one = "#include <cstring>\nunsigned one() { return __FILE__[0] == '/' ? strlen(strrchr(__FILE__, '/') + 1) : 0; }"
    two = '#ifdef WITH_ext\n#define S "./a"\n#else\n#define S "a"\n#endif\nunsigned two() { return sizeof S; }'
    answer = project({"one": one, "two": two}, habit)
    assert (answer(), answer(module="other")) == ("[7, 4]", "[7, 2]") and not answer.ran.record["unrepeatable"]


@pytest.mark.long
@slow
def test_a_files_name_may_be_cut_at_the_source_folder(project):
    habit = 'root = os.getcwd() + "/"\nflags += [f"-DROOT={len(root)}", "-Wp,-DCHECKS", "-UCHECKS"]'
    one = "#include <cstring>\nunsigned one() { return strlen(__FILE__ + ROOT); }"
    two = "#ifndef CHECKS\n#define CHECKS 0\n#endif\nunsigned two() { return CHECKS; }"
    answer = project({"one": one, "two": two}, habit)
    assert answer() == "[7, 1]"
    edit(answer.tree / "one.cpp", "__FILE__ + ROOT", "__FILE__")
    edit(answer.tree / "setup.py", '"-UCHECKS"', '"-UCHECKS", f"-fmacro-prefix-map={root}=a/"')
    assert answer() == "[9, 1]"


@pytest.mark.long
@slow
def test_a_copy_of_one_of_torchs_headers_is_not_read_behind_a_precompiled_one(project):
    copy = (envs.site_of(envs.stack("cpu")) / "torch/include/c10/util/Deprecated.h").read_text()
    start = "#include <ATen/core/Tensor.h>\n"
    sources = {"one": start + "unsigned one() { return 1; }", "more.cpp": start, "last.cpp": start, "copy.h": copy}
    sources["two"] = start + '#include "copy.h"\nunsigned two() { return 2; }'
    answer = project(sources)
    edit(answer.tree / "setup.py", "'two.cpp'", "'two.cpp', 'more.cpp', 'last.cpp'")
    assert answer() == "[1, 2]"
    used = {each["name"]: each["accelerators"] for each in answer.ran.record["compilation"]["outcomes"]}
    assert "pch" in used["one.cpp"] and "pch" not in used["two.cpp"]


@slow
def test_one_precompiled_header_serves_other_include_folders_unless_they_change_a_macro(project):
    """libstdc++ defines a macro, and nothing else, if it finds tbb.h."""
    start = "#include <ATen/core/Tensor.h>\nstatic int TORCH_EXTENSION_NAME;\n"
    one = "#ifdef _PSTL_PAR_BACKEND_TBB\n#define N 1\n#endif\n" + SWITCH
    sources = {"one": start + one, "two": start + "unsigned two() { return 2; }", "more.cpp": start}
    sources["third.cpp"] = MODULE.format(name="third", declared="unsigned one(), two();", parts="one, two")
    answer = project(sources | {"in_other/unread.h": "", "in_third/tbb/tbb.h": ""}, 'names += ["other", "third"]')
    edit(answer.tree / "setup.py", "'two.cpp'", "'two.cpp', 'more.cpp'")
    edit(answer.tree / "setup.py", "**more", "include_dirs=[os.path.abspath('in_' + name)]")
    assert answer() == "[0, 2]"
    outcomes = answer.ran.record["compilation"]["outcomes"]
    assert [each["kind"] for each in outcomes].count("pch") == 2
    assert sum("pch" in each["accelerators"] for each in outcomes) == 9
    assert (
        python_says(answer.env, "import torch, other, third; print(other.answer(), third.answer())") == "[0, 2] [1, 2]"
    )


@pytest.mark.long
@slow
def test_a_macro_that_torch_undefines_stays_undefined(project):
    start = "#include <ATen/core/Tensor.h>\n"
    answer = project(
        {"one": start + SWITCH.replace("N", "R2"), "more.cpp": start, "last.cpp": start}, 'flags += ["-DR2=7"]'
    )
    edit(answer.tree / "setup.py", "'two.cpp'", "'two.cpp', 'more.cpp', 'last.cpp'")
    assert answer() == "[0, 0]"


@pytest.mark.long
@slow
def test_long_spellings_of_flags_keep_their_order_and_a_file_name_may_be_cut_by_any_means(project):
    tool("ccache")
    habit = 'flags += ["-DN=1", "--undefine-macro=N", f"-DROOT={len(os.getcwd()) + 1}"]'
    two = "#include <string>\nunsigned two() { return std::string(__FILE__).substr(ROOT).size(); }"
    assert project({"one": SWITCH, "two": two}, habit)() == "[0, 7]"


@cuda
def test_after_an_edit_only_what_read_it_is_looked_at_again(project, tmp_path):
    outside = write(tmp_path / "outside", {"far.h": "#define FAR 1\n"})
    one = '#include "near.h"\n#include <far.h>\nunsigned one() { return NEAR * 10 + FAR; }'
    two = '#if __has_include("new.h")\n#define N 5\n#else\n#define N 0\n#endif\nunsigned two() { return N; }'
    habit = "more = {'include_dirs': [os.path.abspath('inc'), '{outside}']}"
    contents = {"one": one, "two": two, "inc/near.h": "#define NEAR 1\n", "notes.py": ""}
    answer = project(contents, habit, "cu")

    def after(folder, changes):
        write(folder, changes)
        said, log = answer(), Path(answer.ran.json["log"]).read_text()
        return said, int(re.search(r"(\d+) units? read nothing that has changed|$", log)[1] or 0)

    assert answer() == "[11, 0]"
    assert after(answer.tree, {"notes.py": "# more"}) == ("[11, 0]", 3)
    assert after(answer.tree, {"inc/near.h": "#define NEAR 2\n"}) == ("[21, 0]", 2)
    wheel = answer.ran.json["wheel"]["sha256"]
    assert answer("--no-cache") == "[21, 0]" and answer.ran.json["wheel"]["sha256"] == wheel
    assert after(outside, {"far.h": "#define FAR 2\n"}) == ("[22, 0]", 0)
    assert after(answer.tree, {"near.h": "#define NEAR 3\n", "new.h": ""}) == ("[32, 5]", 0)


OVERRIDE = """names = ["ext", "other"]
class Build(Build):
    def build_extension(self, ext):
        self.build_temp = os.path.join("build", ext.name)
        os.makedirs(self.build_temp)
        print("the override runs for", ext.name)
        if ext.name == "other":
            {}
        super().build_extension(ext)
"""


@pytest.mark.long(after=2)
@slow
@pytest.mark.parametrize(
    ("habit", "overrides"),
    [
        (OVERRIDE.format("pass"), 2),
        (OVERRIDE.format("pass") + "Build = Build.with_options(use_ninja=False)", 2),
        ('names = ["ext", "other"]', 0),
    ],
    ids=["override", "no ninja", "plain"],
)
def test_the_modules_of_a_project_compile_at_the_same_time(habit, overrides, project, tmp_path):
    answer, compiler = project({}, habit), meeting_compiler(tmp_path, " -c *ext.cpp", " -c *other.cpp")
    assert (answer("--jobs", 2, CXX=compiler), answer.ran.json["modules"]) == ("[0, 0]", ["ext", "other"])
    assert meetings(tmp_path) == 2
    assert len(answer.ran.record["compilation"]["outcomes"]) == 4  # the shared sources are twins
    assert Path(answer.ran.json["log"]).read_text().count("the override runs for") == overrides


@pytest.mark.long(after=2)
@slow
@pytest.mark.parametrize(
    "change",
    [
        'ext.extra_compile_args["cxx"].append("-DN=4")',
        'open("n.h", "w").write("#define N 4")',
        'os.environ["CPATH"] = os.path.abspath("late")',
        'open("{outside}/n.h", "w").write("#define N 4")',
    ],
)
def test_what_was_compiled_ahead_is_not_used_after_the_override_changes_it(change, project, tmp_path):
    write(tmp_path, {"outside/other.h": ""})
    contents = {"one": '#if __has_include("n.h")\n#include "n.h"\n#endif\n' + SWITCH, "late/n.h": "#define N 4"}
    answer = project(contents, 'flags = ["-I{outside}"]\n' + OVERRIDE.format(change))
    assert (answer(), python_says(answer.env, "import torch, other; print(other.answer())")) == ("[0, 0]", "[4, 0]")


@slow
def test_a_guess_that_fails_is_no_error_and_leaves_the_wheel_cached(project):
    answer = project({}, OVERRIDE.format('open("made.h", "w").write("")'))
    write(answer.tree, {"other.cpp": '#include "made.h"\n' + (answer.tree / "other.cpp").read_text()})
    assert answer(module="other") == "[0, 0]" and "made.h: No such" not in Path(answer.ran.json["log"]).read_text()
    assert answer() == "[0, 0]" and answer.ran.json["unchanged"]


@slow
def test_a_project_may_catch_a_failed_compile_and_try_other_flags(project):
    habit = """class Build(Build):
    def build_extension(self, ext):
        try:
            super().build_extension(ext)
        except RuntimeError:
            ext.extra_compile_args["cxx"].append("-DN=4")
            super().build_extension(ext)"""
    assert project({"one": "unsigned one() { return N; }"}, habit)() == "[4, 0]"


@slow
def test_a_project_with_only_a_pyproject_toml(project):
    answer = project({"one": SWITCH})
    (answer.tree / "setup.py").unlink()
    table = (
        'ext-modules = [{name = "ext", sources = ["ext.cpp", "one.cpp", "two.cpp"], extra-compile-args = ["-DN=4"]}]'
    )
    write(
        answer.tree,
        {"pyproject.toml": f'[project]\nname = "ext"\nversion = "1"\n[tool.setuptools]\npackages = []\n{table}\n'},
    )
    assert answer() == "[4, 0]" and answer.ran.json["modules"] == ["ext"]


@pytest.mark.long
@slow
def test_debug_information_is_dropped_unless_asked_for(project):
    answer, found = project({}), []
    for flags in ([], ["--debug-info"]):
        answer(*flags)
        found.append(b".debug_info\0" in next(envs.site_of(answer.env).glob("ext.*.so")).read_bytes())
    assert found == [False, True] and "debug information" in answer.ran.record["unrepeatable"]
    edit(answer.tree / "setup.py", "flags[:]", '["-g"]')  # the project's own stays, where CFLAGS replaces Python's
    answer(CFLAGS="-O1", CXXFLAGS="-O1")
    assert b".debug_info\0" in next(envs.site_of(answer.env).glob("ext.*.so")).read_bytes()


@cuda
def test_relocatable_device_code(project):
    contents = {"one": "#include <n.h>\n__device__ int far();\n__global__ void near(int* x) { *x = far(); }\n" + SWITCH}
    contents |= {
        "two": "__device__ int far() { return 1; }\nunsigned two() { return 0; }",
        "../outside/n.h": "#define N 1",
    }
    answer = project(contents, 'flags.append("-I{outside}")', "cu")
    # dlink=True would add -dlto too, for which a toolkit from the package index has libnvvm in the wrong folder.
    edit(answer.tree / "setup.py", '"nvcc": flags[:]', '"nvcc": [*flags, "-rdc=true"], "nvcc_dlink": ["-dlink"]')
    assert answer() == answer() == "[1, 0]" and answer.ran.json["unchanged"]
    write(answer.tree, {"../outside/n.h": "#define N 2"})
    assert answer() == "[2, 0]"


@pytest.mark.long
@cuda
@pytest.mark.parametrize("suffix", ["cpp", "cu"])
def test_sccache_is_used_and_never_gives_a_stale_object(suffix, project, tmp_path, monkeypatch):
    folder = envs.KEPT / "sccache"
    if not folder.exists():
        with files.atomic(folder) as partial:
            conda.install(["sccache"], partial, folder, context(envs.KEPT / "home"))
    answer = project({"one": HOST_ONLY, "../outside/n.h": "#define N 1"}, 'flags.append("-I{outside}")', suffix)
    script(tmp_path / "first/ccache", "exit 1")  # which would be preferred
    (tmp_path / "first/sccache").symlink_to(folder / "bin/sccache")
    monkeypatch.setenv("PATH", str(tmp_path / "first"), prepend=os.pathsep)
    monkeypatch.setenv("SCCACHE_DIR", str(tmp_path / "sccache"))
    monkeypatch.setenv("SCCACHE_SERVER_PORT", str(servers.free_port()))
    try:
        assert answer() == "[1, 0]"
        assert {each["status"] for each in answer.ran.record["compilation"]["outcomes"]} == {"compiled"}
        assert "sccache" in Path(answer.ran.json["log"]).read_text() and list((tmp_path / "sccache").rglob("*"))
        write(answer.tree, {"../outside/n.h": "#define N 2"})
        assert answer() == "[2, 0]"
        assert {each["status"] for each in answer.ran.record["compilation"]["outcomes"]} <= {"compiled", "cached"}
        subprocess.run(["sccache", "--stop-server"], capture_output=True)
        assert answer("--no-accel", CXX="sccache g++") == "[2, 0]"
    finally:
        subprocess.run(["sccache", "--stop-server"], capture_output=True)


@pytest.mark.long
@cuda
def test_a_cuda_extension_with_no_kernel_gets_the_toolkit(project):
    code = "#include <cuda_runtime.h>\nunsigned one() { int v = 0; cudaRuntimeGetVersion(&v); return v / 1000; }"
    answer = project({"one": code}, suffix="cu")
    for name in ("one", "two"):
        kernelless = (answer.tree / f"{name}.cu").read_text().partition("\nstatic __global__")[0]
        (answer.tree / f"{name}.cu").unlink()
        write(answer.tree, {f"{name}.cpp": kernelless})
        edit(answer.tree / "setup.py", f"{name}.cu", f"{name}.cpp")
    assert answer() == "[13, 0]" and (answer.ran.json["mode"], answer.ran.json["fallback"]) == ("full", False)


@pytest.mark.long
@cuda
@pytest.mark.parametrize("number", [2, 3])
def test_generated_extensions_agree_with_their_own_build(number, target, tmp_path, nvcc13):
    assert (
        fuzz.disagreements(tmp_path, target("cuda13") / "bin/python", number, range(3 * number, 3 * number + 3)) == []
    )


def test_the_gpu_test_skips_loudly_without_a_gpu(target):
    said = subprocess.check_output(
        ["make", "test-gpu", f"TORCH_PYTHON={target('cpu')}/bin/python"], cwd=ROOT, text=True
    )
    assert "SKIPPED: NO KERNEL WAS RUN" in said
