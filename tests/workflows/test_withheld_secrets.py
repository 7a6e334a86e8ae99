"""Nobody's build code sees a secret, and `plan` runs none."""

import base64
import shutil

import pytest

from buildkit.base.secrets import without_secrets
from tests.support.kit import build, buildkit, python_project, python_says, write

SPY = "open({!r}, 'a').write(repr(dict(os.environ)))"


def spying_sdist(folder, name, seen):
    python_project(folder / f"{name}-1.0", {f"{name}.py": ""}, name=name, setup=SPY.format(str(seen)))
    shutil.make_archive(folder / f"{name}-1.0", "gztar", folder, f"{name}-1.0")
    shutil.rmtree(folder / f"{name}-1.0")


@pytest.mark.slow
def test_no_setup_script_sees_a_secret_and_the_index_still_gets_its_login(target, tmp_path, server):
    seen = {name: tmp_path / f"{name}.seen" for name in ("pkg", "needed", "tool")}
    for name in ("needed", "tool"):
        spying_sdist(server.folder / name, name, seen[name])
    backend = "[build-system]\nrequires = ['setuptools', 'tool']\n"
    contents = {"pkg.py": "", "pyproject.toml": backend}
    python_project(tmp_path / "pkg", contents, setup=SPY.format(str(seen["pkg"])), install_requires=["needed<2"])
    index = server.url.replace("://", "://ci:${JOB}@")
    write(tmp_path, {"r.txt": f"--extra-index-url {index}\n./pkg\n"})
    variables = {"HF_TOKEN": "made-up-one", "JOB": "made-up-two", "MIRROR": "https://me:made-up-three@mirror.invalid"}
    env = target("cpu")

    buildkit("plan", "-r", "r.txt", "--python", env, env=variables, cwd=tmp_path)
    assert not any(path.exists() for path in seen.values())

    build("-rr.txt", env, env=variables, cwd=tmp_path)
    assert python_says(env, "import needed, pkg") == ""
    for path in seen.values():
        assert path.read_text().count("made-up") == path.read_text().count("'JOB': 'made-up-two'") > 0
    logins = {headers["Authorization"] for _, headers in server.requests}
    assert "Basic " + base64.b64encode(b"ci:made-up-two").decode() in logins


@pytest.mark.parametrize(
    ("name", "value", "given"),
    [
        ("HF_TOKEN", "abc", None),
        ("QUANT_PER_TOKEN", "1", "1"),
        ("ANY", "ghp_" + "a" * 20, None),
        (
            "PIP_EXTRA_INDEX_URL",
            "https://a:b@one.invalid/x https://t@two.invalid",
            "https://one.invalid/x https://two.invalid",
        ),
        ("HTTPS_PROXY", "http://me:pw@proxy.invalid:3128", "http://proxy.invalid:3128"),
        ("DATA", "https://host.invalid/a?token=abc", "https://host.invalid/a?token=****"),
        ("CFLAGS", "-DURL='\"https://a:b@host.invalid\"' -O2", "-DURL='\"https://a:b@host.invalid\"' -O2"),
    ],
)
def test_what_a_child_is_given(name, value, given):
    assert without_secrets({name: value}).get(name) == given
    assert without_secrets({name: value, "BUILDKIT_PASS_SECRETS": f"OTHER, {name}"})[name] == value
