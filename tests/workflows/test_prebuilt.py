"""The maintainers' own wheels, on a loopback server."""

import subprocess
import sys
import zipfile
from dataclasses import replace

import pytest

from buildkit.base import files
from buildkit.model.facts import Gpu
from buildkit.model.options import Options
from buildkit.plan.prebuilt import decide_prebuilt, other_addresses, uncovered
from buildkit.source.recipes import catalogue
from tests.support import standins
from tests.support.kit import PROJECTS, build, buildkit, edit, python_says, tiny_project, tool, write

TAG = "cp{}{}".format(*sys.version_info)
NAME = f"tiny-1.0+pt213cpu-{TAG}-{TAG}-linux_x86_64.whl"
RECIPE = """schema = 1
name = "tiny"
prebuilt = "{}"
source = {{ path = "tiny", ref = "1.0" }}
modes.{}.modules = ["tiny"]
"""


def publish(path, python, *, code="", compiler=("g++",), version="1.0"):
    """Its answer is 7, where the source's is 42. As on release pages, only the file's name has a label."""
    include = python_says(python, "import sysconfig; print(sysconfig.get_path('include'))")
    source = write(path.parent, {"m.cu": (PROJECTS / "apex/csrc/module.cpp").read_text() + code}) / "m.cu"
    flags = ["-shared", "-DANSWER=7", "-DTORCH_EXTENSION_NAME=tiny", f"-I{include}", "-o", source.with_suffix(".so")]
    subprocess.run([tool(compiler[0]), *(compiler[1:] or ["-fPIC", "-xc++"]), *flags, source], check=True)
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.write(source.with_suffix(".so"), "tiny.so")
        wheel.writestr(f"tiny-{version}.dist-info/METADATA", f"Metadata-Version: 2.1\nName: tiny\nVersion: {version}\n")
        wheel.writestr(f"tiny-{version}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: false\n")
    return path


@pytest.fixture
def recipe(server, tmp_path):
    def make(pattern="/v{version}/tiny-{version}+pt{torch_nodot}{variant}-{tags}.whl", mode="cpp"):
        tiny_project(tmp_path / "tiny")
        return write(tmp_path, {"tiny.toml": RECIPE.format(server.url + pattern, mode)}) / "tiny.toml"

    return make


def answer(env):
    return python_says(env, "import torch, tiny; print(tiny.answer)")


@pytest.mark.slow
def test_a_match_is_taken_recorded_replayed_and_kept(recipe, server, target, tmp_path):
    env, file = target("cpu"), recipe()
    wheel = publish(server.folder / "v1.0" / NAME, env)
    planned = buildkit("plan", file, "--python", env, "--json").json
    assert planned["prebuilt"] == {"url": f"{server.url}/v1.0/{NAME}", "sha256": None}
    ran = build(file, env, env={"CXX": "there-is-no-compiler"})
    assert ran.json["prebuilt"]["sha256"] == files.sha256(wheel) and answer(env) == "7"
    assert "maintainers' wheel" in ran.err and files.sha256(wheel) in buildkit("report").out
    assert buildkit("replay", ran.json["id"], "--python", env, "--json", env={"CFLAGS": "-O1"}).json["identical"]
    server.requests.clear()
    manifest = write(tmp_path, {"buildkit.toml": 'schema = 1\n[[extensions]]\nname = "tiny.toml"\n'})
    assert buildkit("sync", manifest, "--check", "--python", env, "--json").json["in_sync"]
    assert build(file, env).json["unchanged"] and build(file, target("cpu"), "--offline").json["prebuilt"]
    assert not server.requests
    publish(wheel, env, code="int other;")
    assert buildkit("replay", ran.json["id"], "--python", env, "--json", code=4).json["error"]["id"] == "hash-mismatch"
    compiled = build(file, env, "--from-source")
    assert answer(env) == "42" and not compiled.json["prebuilt"] and compiled.json["repeat"].endswith("--from-source")


@pytest.mark.long
@pytest.mark.slow
def test_a_page_is_searched_along_each_axis(recipe, server, target):
    env, file = target("cpu"), recipe("/torch-{torch}.0+{variant}.html")
    others = [
        NAME.replace(*pair) for pair in (("1.0", "1.1"), (TAG, "cp39"), ("tiny", "tiny_more"), ("x86_64", "aarch64"))
    ]
    others += [NAME.replace("linux", "manylinux_2_99"), NAME.replace(f"{TAG}-linux", f"{TAG}t-linux")]
    right = publish(server.folder / "files" / NAME.replace("linux", "manylinux2014"), env)

    def planned(*names):
        links = "".join(f'<a href="files/{name.replace("+", "%2B")}">x</a>' for name in names)
        write(server.folder, {"torch-2.13.0+cpu.html": links})
        return buildkit("plan", file, "--python", env, "--json")

    assert not planned(*others).json["prebuilt"] and "lists no tiny 1.0" in planned().json["warnings"][0]["message"]
    assert planned(right.name, *others).json["prebuilt"]["url"].endswith("manylinux2014_x86_64.whl")
    assert build(file, env).json["prebuilt"] and answer(env) == "7"


@pytest.mark.long(after=2)
@pytest.mark.slow
@pytest.mark.parametrize("fault", ["absent", "stall", "trickle", "page", "does not load", "another release"])
def test_any_miss_or_fault_compiles(fault, recipe, server, target):
    env, file = target("cpu"), recipe()
    if fault != "absent":
        code = "int absent(); int loaded = absent();" * (fault == "does not load")
        publish(server.folder / "v1.0" / NAME, env, code=code, version="0.9" if fault == "another release" else "1.0")
    server.always = fault if fault in ("stall", "trickle", "page") else None
    ran = build(file, env)
    assert ran.ids("warnings") == ["prebuilt-not-used"] and not ran.json["prebuilt"] and answer(env) == "42"
    assert len(server.requests) <= (4 if fault == "trickle" else 2)
    server.requests.clear()
    assert build(file, env).json["unchanged"] and not server.requests
    if fault == "absent":  # where the compiled wheel would not serve, it is asked for again
        publish(server.folder / "v1.0" / NAME, env)
        assert build(file, env, env={"CPATH": server.folder}).json["prebuilt"] and answer(env) == "7"


@pytest.mark.long
@pytest.mark.slow
def test_a_wheel_for_another_torch_cuda_or_abi_is_a_miss(recipe, server, target):
    env, file = target("cpu"), recipe("/tiny-{version}+{variant}torch{torch}cxx11abi{cxx11abi}-{tags}.whl")
    right = NAME.replace("pt213cpu", "cputorch2.13cxx11abiTRUE")
    others = [right.replace(*pair) for pair in (("2.13", "2.12"), ("cpu", "cu130"), ("TRUE", "FALSE"), (TAG, "cp39"))]
    write(server.folder, dict.fromkeys(others, ""))
    assert buildkit("plan", file, "--python", env, "--json").ids("warnings") == ["prebuilt-not-used"]
    write(server.folder, {right: ""})
    assert buildkit("plan", file, "--python", env, "--json").json["prebuilt"]["url"].endswith(right)


@pytest.mark.long
@pytest.mark.heavy
def test_a_forced_replay_on_another_torch_does_not_take_the_recorded_wheel(recipe, server, target):
    env, other, file = target("cpu"), target("cuda13"), recipe()
    publish(server.folder / "v1.0" / NAME, env)
    first = build(file, env).json["id"]
    buildkit("replay", first, "--python", other, code=3)
    buildkit("replay", first, "--python", other, "--force")
    assert answer(other) == "42"


@pytest.mark.long
@pytest.mark.heavy
def test_with_no_nvcc_a_wheel_is_taken_only_for_its_architectures(recipe, server, target, nvcc13, request):
    env, file = (
        target("cuda13"),
        recipe("/tiny-{version}+cu{cuda_major}torch{torch}cxx11abi{cxx11abi}-{tags}.whl", "full"),
    )
    nvcc = ("nvcc", "-Xcompiler=-fPIC", "-gencode=arch=compute_80,code=sm_80", "--cudart=none")
    name = NAME.replace("pt213cpu", "cu13torch2.14cxx11abiTRUE")
    publish(server.folder / name, env, code="__global__ void k() {}", compiler=nvcc)
    request.getfixturevalue("bare")
    missed = build(file, env, "--arch", "9.0", code=3)
    assert "has no code for 9.0, only sm_80" in missed.err and missed.json["error"]["id"] == "nvcc-not-found"
    assert build(file, env, "--arch", "8.6").json["mode"] == "full" and answer(env) == "7"
    unchecked = build(file, env)
    assert unchecked.ids("warnings") == ["no-gpu-at-build"] and "It has code for sm_80." in unchecked.err


def address(name, torch, cuda, python="3.12.3", abi=True, options=(), **more):
    machine = standins.facts(torch, cuda, (), python, **more)
    system = replace(machine.python, platform="linux-x86_64")
    machine = replace(machine, python=system, torch=replace(machine.torch, cxx11_abi=abi))
    plan = decide_prebuilt(catalogue.load(catalogue.find(name, {})), machine, Options(**dict(options)))
    return plan and plan.prebuilt


def test_the_catalogues_addresses_are_those_that_the_projects_document():
    ending = "-cp312-cp312-linux_x86_64.whl"
    for found, expected in {
        address("flash-attn", "2.6.0+cu124", "12.4", abi=False): "flash-attention/releases/download/v2.8.3.post2/"
        f"flash_attn-2.8.3.post2+cu12torch2.6cxx11abiFALSE{ending}",
        address("mamba-ssm", "2.10.0+cu128", "12.8"): "mamba/releases/download/v2.3.2.post1/"
        f"mamba_ssm-2.3.2.post1+cu12torch2.10cxx11abiTRUE{ending}",
        address("causal-conv1d", "2.10.0", "13.0"): f"/v1.7.0/causal_conv1d-1.7.0+cu13torch2.10cxx11abiTRUE{ending}",
        address("torch-scatter", "2.9.1+cu128", "12.8"): "/whl/torch-2.9.0+cu128.html",
        address("torch-cluster", "2.7.1+cu118", "11.8"): "/whl/torch-2.7.0+cu118.html",
        address("torch-sparse", "2.8.0+cpu", None): "/whl/torch-2.8.0+cpu.html",
        address("mmcv", "2.4.1+cu121", "12.1"): "/mmcv/dist/cu121/torch2.4.0/index.html",
        address("gsplat", "2.4.1+cu124", "12.4"): "/whl/pt24cu124/gsplat/",
    }.items():
        assert found.endswith(expected)
    assert "/v2.7.4.post1/" in address("flash-attn", "2.6.0", "12.4", options={"ref": "2.7.4.post1"})


@pytest.mark.parametrize(
    "change",
    [{name: True} for name in ("from_source", "debug_info", "editable", "keep")]
    + [{"source": "./mine"}, {"setup_flags": ["--x"]}, {"accel": False}, {"port": False}, {"cuda_home": "/cuda"}]
    + [{"ref": "main"}, {"mode": "python"}, {"arch": "6.1"}],
)
def test_what_changes_the_build_rules_it_out(change):
    assert address("gsplat", "2.4.1", "12.4") and not address("gsplat", "2.4.1", "12.4", options=change)


@pytest.mark.slow
def test_so_do_another_kind_of_torch_and_a_compilers_flags(recipe, server, target):
    for torch in ("2.6.0a0+df5bbc0", "2.7.0.dev20250120+cu126", "2.5.1.post303"):
        assert not address("flash-attn", torch, "12.6")
    assert not address("flash-attn", "2.6.0+cpu", None) and not address("torch-scatter", "2.8.0", None, hip="6.4")
    assert not address("flash-attn", "2.6.0", "12.4", gpus=(Gpu("T4", "7.5"),))
    file, env = recipe(), target("cpu")
    file.write_text(file.read_text() + 'variables = ["WITH_*"]\n')
    for name in ("CXXFLAGS", "WITH_METIS", "CXX", "LDSHARED"):
        ran = buildkit("plan", file, "--python", env, "--json", env={name: "g++ -DMINE"})
        assert ran.ids("warnings") == ["prebuilt-ruled-out"] and not server.requests


@pytest.mark.parametrize(
    ("old", "new", "warning"),
    [
        ('ref = "0.6.18"', 'ref = "0.6.17"', "prebuilt-not-used"),  # it was looked for, offline
        ('sdist = "torch-sparse"', 'sdist = "our-fork"', "prebuilt-ruled-out"),
        ('FORCE_ONLY_CPU = "1"', 'FORCE_ONLY_CPU = "1", WITH_METIS = "1"', "prebuilt-ruled-out"),
    ],
)
def test_so_does_a_copy_of_a_recipe_that_builds_something_else(old, new, warning, target, tmp_path):
    file = write(tmp_path, {"ours.toml": catalogue.find("torch-sparse", {}).read_text()}) / "ours.toml"
    edit(file, old, new)
    edit(file, 'needs = ["torch-scatter"]', "")
    assert buildkit("plan", file, "--python", target("cpu"), "--offline", "--json").ids("warnings")[0] == warning


def test_ptx_alone_covers_nothing():
    plan = decide_prebuilt(catalogue.load(catalogue.find("gsplat", {})), standins.facts(), Options())
    plan = replace(plan, archs=("8.6", "8.6+PTX", "9.0a", "12.0"))
    assert uncovered(plan, {"sm_80", "sm_90"}) == ["8.6+PTX", "9.0a", "12.0"]
    assert uncovered(plan, {"sm_80", "compute_80"}) == ["9.0a", "12.0"]


def test_older_releases_name_their_cuda_in_full():
    options = Options(ref="2.5.8")
    plan = decide_prebuilt(catalogue.load(catalogue.find("flash-attn", {})), standins.facts("2.3.1", "12.1"), options)
    assert any("/v2.5.8/flash_attn-2.5.8+cu122torch2.3cxx11abi" in url for url, _ in other_addresses(plan, options))


@pytest.mark.long
@pytest.mark.slow
def test_a_post_release_with_no_wheel_takes_its_releases_and_says_so(recipe, server, target):
    env, file = target("cpu"), recipe()
    edit(file, 'ref = "1.0"', 'ref = "1.0.post2"')
    publish(server.folder / "v1.0" / NAME, env)
    assert build(file, env).ids("repairs") == ["earlier-release"] and answer(env) == "7"
    assert build(file, target("cpu")).ids("repairs") == ["earlier-release"]
    assert build(file, env, "--from-source").json["prebuilt"] is None
