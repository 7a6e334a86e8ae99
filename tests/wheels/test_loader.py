"""torch is imported while a wheel is still being unpacked. What loads must not depend on that."""

import os

import psutil
import pytest

from buildkit.target.interpreter import probe_python
from buildkit.wheels.loader import loader
from tests.support import envs
from tests.support.kit import context, write

BACKEND = {
    "plug-1.dist-info/METADATA": "Name: plug\nVersion: 1\n",
    "plug-1.dist-info/entry_points.txt": "[torch.backends]\nplug = plug:load\n",
    "plug.py": "import sys\ndef load(): sys.seen = True",
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("staged", "seen"),
    [
        ({}, "True"),
        ({"typing_extensions.py": "{newer}\nimport sys; sys.seen = True"}, "sys.seen"),
        ({"tqdm/__init__.py": "import sys; sys.seen = True"}, "sys.seen"),  # torch takes it if it is there
        ({"early.pth": "import sys; sys.seen = 'torch' not in sys.modules"}, "sys.seen"),
        (BACKEND, "sys.seen"),
    ],
)
def test_torch_meets_what_is_staged_as_it_will_once_that_is_installed(staged, seen, target, tmp_path):
    python = probe_python(target("cpu") / "bin/python", os.environ)
    newer = (envs.site_of(envs.stack("cpu")) / "typing_extensions.py").read_text(encoding="utf-8")
    site = tmp_path / "site"
    with loader(python, tmp_path, context()) as waiting:
        write(site, {name: text.replace("{newer}", newer) for name, text in staged.items()})
        write(site, {"mine.py": f"import sys; assert {seen}"})
        loaded = waiting.load({"mine": None}, [site])["mine"]
    assert (loaded.error, loaded.origin) == (None, site / "mine.py")


def test_a_crash_or_an_error_is_that_modules_alone(target, tmp_path):
    site = tmp_path / "site"
    write(site, {"crashes.py": "import os; os.abort()", "good.py": "", "broken.so": "text"})
    with loader(probe_python(target("cpu") / "bin/python", os.environ), tmp_path, context()) as waiting:
        loaded = waiting.load({"crashes": None, "broken": site / "broken.so", "good": None}, [site])
    assert list(loaded) == ["crashes", "broken", "good"]
    assert "crashed" in loaded["crashes"].error and "broken.so" in loaded["broken"].error and not loaded["good"].error


def test_a_failure_before_the_load_leaves_no_process(target, tmp_path):
    python = probe_python(target("cpu") / "bin/python", os.environ)
    with pytest.raises(KeyError), loader(python, tmp_path, context()) as waiting:
        raise KeyError
    assert not psutil.pid_exists(waiting.child.pid)
