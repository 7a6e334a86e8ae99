"""`plan`, `build`, `sync` and `rebuild` share one resolution, and none loses what an earlier build was given."""

import json
from pathlib import Path

import pytest

from tests.support.kit import build, buildkit, pip, python_project, python_says, tiny_project, wheel_file, write

RECIPE = "schema = 1\nname = '{name}'\n{keys}\n[source]\npath = '{name}'\n{modes}"
READS = "open('pkg.py', 'w').write('said = %r' % [os.getenv(name) for name in ('CFLAGS', 'PKG_MODE')])"


def recipe(folder, name, keys="", modes="[modes.python]"):
    return write(folder, {f"{name}.toml": RECIPE.format(name=name, keys=keys, modes=modes)}) / f"{name}.toml"


def outcomes(*words):
    runs = [buildkit(command, *words, "--json", code=None) for command in ("plan", "build")]
    return [(each.code, (each.json["error"] or {}).get("id")) for each in runs]


@pytest.mark.slow
def test_a_needed_extension_is_refused_unless_the_same_command_brings_it(target, tmp_path):
    for name in ("first", "second"):
        python_project(tmp_path / name, {f"{name}.py": ""}, name=name)
    first, second, env = recipe(tmp_path, "first"), recipe(tmp_path, "second", "needs = ['first']"), target("cpu")
    assert outcomes(second, "--python", env) == [(3, "extension-needed")] * 2
    assert outcomes(second, first, "--python", env) == [(0, None)] * 2


@pytest.mark.long
def test_a_fallback_over_a_compiled_install_is_refused(target, tmp_path):
    build(tiny_project(tmp_path / "tiny"), env := target("cpu"))
    lesser = recipe(tmp_path, "tiny", "fallback = 'python'", "[modes.full]\n[modes.python]\nloses = 'all'")
    assert outcomes(lesser, "--python", env) == [(3, "would-replace-compiled-install")] * 2


@pytest.mark.parametrize(
    ("contents", "expected"),
    [(None, (4, "source-not-found")), ({"setup.py": "", "pyproject.toml": "[build"}, (5, "project-invalid"))],
)
def test_a_source_that_cannot_be_built_is_refused(contents, expected, target, tmp_path):
    if contents:
        write(tmp_path / "pkg", contents)
    assert outcomes(recipe(tmp_path, "pkg"), "--python", target("cpu")) == [expected] * 2


@pytest.mark.slow
def test_a_plan_names_the_first_candidate_and_runs_no_setup_script(target, tmp_path):
    counts = f"open({str(tmp_path / 'runs')!r}, 'a').write('x'); os.system('true')"
    folder, one, other = python_project(tmp_path / "pkg", {"pkg.py": ""}, setup=counts), target("cpu"), target("cpu")

    def candidate(env):
        return buildkit("plan", folder, "--python", env, "--json").json["candidate"]

    assert candidate(one) == "compile"
    build(folder, one)
    runs = (tmp_path / "runs").read_text()
    assert (candidate(one), candidate(other), (tmp_path / "runs").read_text()) == ("installed", "cache", runs)


@pytest.mark.slow
def test_a_module_that_no_accelerator_touched_is_built_once(target, tmp_path):
    ran = build(tiny_project(tmp_path / "tiny", "int absent(); int x = absent();"), target("cpu"), code=6)
    assert Path(ran.json["log"]).read_text().count("running bdist_wheel") == 1


@pytest.mark.long(after=1)
@pytest.mark.slow
@pytest.mark.parametrize("command", [["rebuild", "pkg", "--force"], ["sync", "--force"]])
def test_variables_are_restored_or_named(command, target, tmp_path):
    folder, env = python_project(tmp_path / "pkg", {"pkg.py": ""}, setup=READS), target("cpu")
    write(tmp_path, {"buildkit.toml": "schema = 1\n[[extensions]]\nname = './pkg'"})
    build(folder, env, env={"CFLAGS": "-DV=2", "PKG_MODE": "turbo"})

    def again(code=0, **variables):
        return buildkit(*command, "--python", env, "--json", env=variables, cwd=tmp_path, code=code).json

    for name, variables in {"PKG_MODE": {}, "CFLAGS": {"CFLAGS": "-O0"}, "LDFLAGS": {"LDFLAGS": "-s"}}.items():
        error = again(3, **variables)["error"]
        assert error["id"] == "variable-not-restored" and name in error["message"]
    assert "PKG_MODE has another value" in again(3, PKG_MODE="slow")["error"]["message"]
    again(PKG_MODE="turbo")
    assert python_says(env, "import pkg; print(pkg.said)") == "['-DV=2', 'turbo']"


@pytest.mark.long
@pytest.mark.slow
def test_the_printed_manifest_carries_the_variables_and_then_rules_them(target, tmp_path):
    folder, one, other = python_project(tmp_path / "pkg", {"pkg.py": ""}, setup=READS), target("cpu"), target("cpu")
    build(folder, one, env={"CFLAGS": "-DV=2", "PKG_MODE": "1"})
    text = buildkit("list", "--toml", "--python", one, cwd=tmp_path).out
    for manifest, said in ((text, ["-DV=2", "1"]), (text.replace('CFLAGS = "-DV=2"', ""), [None, "1"])):
        buildkit("sync", "--python", other, cwd=write(tmp_path, {"buildkit.toml": manifest}))
        assert json.loads(python_says(other, "import json, pkg; print(json.dumps(pkg.said))")) == said


@pytest.mark.slow
def test_sync_does_not_drop_a_flag_that_was_given_by_hand(target, tmp_path):
    folder = python_project(
        tmp_path / "pkg", {"pkg.py": ""}, setup="import sys; sys.argv = [each for each in sys.argv if each != '--fast']"
    )
    build(folder, env := target("cpu"), "--setup-flag=--fast")
    write(tmp_path, {"buildkit.toml": "schema = 1\n[[extensions]]\nname = './pkg'"})
    assert "--setup-flag=--fast" in buildkit("sync", "--python", env, cwd=tmp_path, code=3).err


@pytest.mark.slow
def test_up_to_date_includes_the_dependencies(target, tmp_path):
    old = wheel_file(tmp_path / "links", "inner", "1.0", {"inner.py": "V = 1"})
    wheel_file(tmp_path / "links", "inner", "2.0", {"inner.py": "V = 2"})
    wheel_file(tmp_path / "links", "outer", "1.0", {"outer.py": ""}, "inner>=2")
    folder, env = python_project(tmp_path / "pkg", {"pkg.py": ""}, install_requires=["outer"]), target("cpu")
    write(tmp_path, {"buildkit.toml": "schema = 1\n[[extensions]]\nname = './pkg'"})
    where = {"env": {"PIP_NO_INDEX": 1, "PIP_FIND_LINKS": tmp_path / "links"}, "cwd": tmp_path}
    build(folder, env, **where)
    for command in (["build", folder], ["sync"], ["rebuild"]):
        pip(env, "install", "--no-deps", old)
        buildkit("sync", "--check", "--python", env, code=3, **where)
        buildkit(*command, "--python", env, **where)
        assert python_says(env, "import inner; print(inner.V)") == "2"
