"""`run` and `env`."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
from contextlib import suppress

import psutil
import pytest

from buildkit import api
from tests import corpus
from tests.support import envs
from tests.support.kit import BUILDKIT, PROJECTS, buildkit, edit, python_says, tiny_project, wait_for, write

MODULE = (PROJECTS / "apex/csrc/module.cpp").read_text()
TRAIN = """import importlib, os, sys
from torch.utils.cpp_extension import load
here = os.path.dirname(os.path.abspath(__file__))
load("fused", [here + "/ops/module.cpp"], extra_cflags=["-std=c++14"], extra_include_paths=[here + "/include"])
print(importlib.import_module("fused").answer)
"""


def run(python, *command, flags=(), **options):
    return buildkit("run", "--python", python, *flags, "--", *command, **options)


def records(home):
    return [json.loads(path.read_text()) for path in sorted(home.records.glob("*.json"), key=os.path.getmtime)]


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.fixture
def train(tmp_path):
    contents = {"train.py": TRAIN, "ops/module.cpp": f'#include "n.h"\n{MODULE}', "include/n.h": "#define ANSWER 1\n"}
    return write(tmp_path / "paper", contents) / "train.py"


def test_streams_signals_and_the_exit_code_are_the_commands_own(target):
    env = target("cpu")
    code = "import sys; print(sys.prefix, sys.argv[1:], input()); sys.stderr.write('aside'); sys.exit(7)"
    ran = run(env, "python", "-c", code, "--json", "--", "a b", stdin=b"typed\n", code=7)
    assert (ran.out, ran.err) == (f"{env} ['--json', '--', 'a b'] typed\n", "aside")
    run(env, "sh", "-c", "kill -TERM $$", code=-signal.SIGTERM)
    run(env, "sh", "-c", "kill -PIPE $$", code=-signal.SIGPIPE)
    assert run(env, "sh", "-c", "python3 -c 'import sys; print(sys.prefix)'").out == f"{env}\n"
    assert api.run(["sh", "-c", "exit 9"], api.Options(python=env)) == 9
    assert "buildkit run -- python train.py" in run(env, "train.py", code=2).err
    assert "needs a command" in run(env, code=2).err


@pytest.mark.slow
def test_the_variables_are_chosen_again_when_the_target_or_the_cache_changes(target, home):
    env = target("cpu")
    first = run(env, "sh", "-c", "echo $TORCH_EXTENSIONS_DIR").out
    buildkit("cache", "prune", "--all")
    assert run(env, "sh", "-c", "ninja --version >&2 && echo $TORCH_EXTENSIONS_DIR").out == first
    shutil.rmtree(home.cache / "runs")
    run(env, "sh", "-c", "test -d $BUILDKIT_RUN")
    (envs.site_of(env) / "stack.pth").write_text("")
    assert "torch is not installed" in run(env, "true", code=3).err


def test_the_users_own_sitecustomize_still_runs(target, tmp_path):
    own = write(tmp_path / "site", {"sitecustomize.py": "mark = 5"})
    said = run(target("cpu"), "python", "-c", "import sitecustomize as s; print(s.mark)", env={"PYTHONPATH": own})
    assert said.said == "5\n"


def test_env_is_for_eval_and_does_not_pile_up(target):
    env = target("cpu", "it's $my 环境")
    asked = shlex.join([*BUILDKIT, "env", "--python", str(env)])
    script = f'eval "$({asked})"; python -c "import sys; print(sys.prefix)"; {asked} --json'
    prefix, again = subprocess.check_output(["sh", "-c", script], text=True).split("\n", 1)
    assert prefix == str(env) and json.loads(again)["variables"] == api.env(api.Options(python=env))


@pytest.mark.slow
def test_a_run_time_build_is_repaired_recorded_and_never_stale(train, target, home):
    env, folder = target("cpu"), train.parent
    first = run(env, "python", train, "--token=hunter2hunter2")
    (record,) = records(home)
    assert first.out == "1\n" and "fused was compiled at run time" in first.err
    assert [each["id"] for each in record["repairs"]] == ["cxx-standard-too-old"]
    assert record["repeat"].endswith(f"-- python {train}") and "hunter2" not in json.dumps(record)
    assert "fused" in buildkit("report", "last").out and "Start that program" in buildkit("replay", "last", code=2).err
    write(folder, {"ops/checkpoint.pt": ""})
    assert run(env, "python", train).said == "1\n" and len(records(home)) == 1

    times = os.stat(folder / "include/n.h")
    edit(folder / "include/n.h", "1", "2")
    os.utime(folder / "include/n.h", ns=(times.st_atime_ns, times.st_mtime_ns))
    assert run(env, "python", train).out == "2\n"
    write(folder, {"ops/n.h": "#define ANSWER 3\n"})
    assert run(env, "python", train).out == "3\n"

    write(folder, {"ops/n.h": "\n#include <absent.h>\n"})
    failed = run(env, "python", train, code=1)
    assert f"\n{folder}/ops/n.h:2:10: error: absent.h" in failed.err and "RuntimeError" in failed.err
    assert records(home)[-1]["status"] == "failed"


@pytest.mark.long(after=1)
@pytest.mark.slow
@pytest.mark.parametrize("flags", [(), ("--no-accel",)])
def test_old_code_is_ported_in_a_copy(flags, train, target, home):
    old = '#include <TH/TH.h>\n#include <c10/util/Exception.h>\n#define MORE "more.h"\n#include MORE\n'
    old += 'void f() { AT_CHECK(1, "no"); }\n'
    write(train.parent, {"include/n.h": old, "include/more.h": "#define ANSWER 4\n"})
    env = target("cpu")
    assert run(env, "python", train, flags=flags).out == "4\n" and (train.parent / "include/n.h").read_text() == old
    assert [each["id"] for each in records(home)[0]["ports"]] == ["at-check", "th-headers"]
    assert run(env, "python", train, flags=flags).said == "4\n"
    write(train.parent, {"include/more.h": "#define ANSWER 5\n"})
    assert run(env, "python", train, flags=flags).out == "5\n"
    run(env, "python", train, flags=(*flags, "--no-port"), code=1)


@pytest.mark.long
@pytest.mark.slow
def test_the_lock_of_a_killed_run_is_cleared(train, target, home):
    env, endless = target("cpu"), train.parent / "include/endless"
    os.mkfifo(endless)
    write(train.parent, {"include/n.h": '#define F "endless"\n#include F\n'})
    killed = subprocess.Popen([*BUILDKIT, "run", "--python", env, "--", "python", train], stderr=subprocess.DEVNULL)

    def opened_for_the_compiler():
        with suppress(OSError):  # until it has opened its end
            return os.fdopen(os.open(endless, os.O_WRONLY | os.O_NONBLOCK), "w")
        return None

    with wait_for(opened_for_the_compiler):
        started = psutil.Process(killed.pid).children(recursive=True)
        killed.kill(), killed.wait()
        wait_for(lambda: not any(map(is_alive, started)), 60)
    (lock,) = (home.cache / "extensions").rglob("lock")
    write(train.parent, {"include/n.h": ""})
    assert run(env, "python", train).out == "42\n"
    lock.touch()  # as torch leaves it without buildkit
    assert "It was cleared" in run(env, "python", train).err


@pytest.mark.slow
def test_several_processes_compile_once(train, target, home):
    words = [*BUILDKIT, "run", "--python", target("cpu"), "--", "python", train]
    ranks = [subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) for _ in range(3)]
    said = [each.communicate() for each in ranks]
    assert [out for out, _ in said] == ["1\n"] * 3 and "cleared" not in str(said) and len(records(home)) == 1
    write(train.parent, {"include/n.h": "#include <regex>\n#define ANSWER absent\n"})
    ranks = [subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) for _ in range(2)]
    assert [each.communicate()[0] for each in ranks] == ["", ""]


@pytest.mark.long
@pytest.mark.slow
def test_an_executable_behind_links_in_odd_folders(target, home, tmp_path):
    main = '#include "common/x.h"\nint main() { check(); }'
    shared = "#include <c10/util/Exception.h>\nvoid check() { AT_CHECK(true); }"
    folder, env = (
        write(tmp_path / "论文（一）", {"src/main.cpp": main, "shared/x.h": shared, "real/.keep": ""}),
        target("cpu"),
    )
    (folder / "src/common").symlink_to("../shared"), (folder / "build").symlink_to("real")
    code = "from torch.utils.cpp_extension import load; import os; print(os.system(load('tool', ['src/main.cpp'], "
    code += "build_directory=os.path.abspath('build'), is_python_module=False, is_standalone=True)))"
    assert run(env, "python", "-c", code, cwd=folder).out == "0\n" and records(home)[0]["ports"][0]["id"] == "at-check"
    (home.cache / "claims").rmdir()  # the helper would make it again
    assert run(env, "python", "-c", code, cwd=folder).said == "0\n" and not (home.cache / "claims").exists()


@pytest.mark.long(after=1)
@pytest.mark.slow
@pytest.mark.parametrize("ninja", [True, False])
def test_setup_py_in_place(ninja, target, home, tmp_path):
    project, env = tiny_project(tmp_path / "old", "#include <TH/TH.h>"), target("cpu")
    edit(project / "setup.py", "BuildExtension}", f"BuildExtension.with_options(use_ninja={ninja})}}")
    run(env, "python", "setup.py", "build_ext", "--inplace", cwd=project)
    assert run(env, "python", "-c", "import tiny; print(tiny.answer)", cwd=project).out == "42\n"
    assert records(home)[-1]["ports"][0]["id"] == "th-headers"


@pytest.mark.long
@pytest.mark.slow
def test_pip_install(target, tmp_path):
    project, env = tiny_project(tmp_path / "old", "#include <TH/TH.h>"), target("cpu")
    run(env, "pip", "install", "--no-build-isolation", "--no-deps", ".", cwd=project)
    assert python_says(env, "import tiny; print(tiny.answer)") == "42"


@pytest.mark.long
@pytest.mark.heavy
def test_each_torch_has_its_own_modules(train, target):
    write(train.parent, {"include/n.h": "#include <torch/version.h>\n#define ANSWER TORCH_VERSION_MINOR\n"})
    env = target("cpu")
    variables = api.env(api.Options(python=env))
    assert run(env, "python", train).out == "13\n"
    envs.point_at("cuda12", env)
    assert run(env, "python", train).out == "9\n"
    edit(train, 'print(importlib.import_module("fused").answer)', "print(module.answer)")
    edit(train, 'load("fused"', 'module = load("fused"')
    late = subprocess.run([env / "bin/python", train], env=os.environ | variables, capture_output=True, text=True)
    assert late.stdout == "9\n" and "another torch" in late.stderr


@pytest.mark.long
@pytest.mark.heavy
def test_kernels_get_the_toolkit_and_the_architectures(train, target, nvcc13, home):
    write(train.parent, {"ops/k.cu": "#include <cusparse.h>\n__global__ void k(int* x) { *x = 1; }"})
    edit(train, 'module.cpp"]', 'module.cpp", here + "/ops/k.cu"], extra_cuda_cflags=["-arch=sm_35"]')
    edit(train, "here =", 'os.environ["TORCH_CUDA_ARCH_LIST"] = ""\nhere =')
    assert run(target("cuda13"), "python", train, flags=["--arch", "8.6"]).out == "1\n"
    (module,) = (home.cache / "extensions").rglob("fused.so")
    assert re.findall(rb"-arch (sm_\d+)", module.read_bytes()) == [b"sm_86"]
    refused = run(target("cuda12"), "python", train, code=1)
    assert "nvcc is 13.0" in refused.err and "--provision -- COMMAND" in refused.err


@pytest.mark.long
@pytest.mark.heavy
def test_sru_gives_the_result_of_its_own_python_version(target, nvcc13):
    project = next(each for each in corpus.PROJECTS if each["release"] == "sru==2.6.0")
    assert corpus.attempt(project, target("cuda13")).name == "sru_cpu"
