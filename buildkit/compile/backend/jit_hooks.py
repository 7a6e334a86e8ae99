"""Under `buildkit run`: handing torch's compiles to buildkit, and mending what goes wrong around them."""

from __future__ import annotations

import functools
import json
import os
import re
import subprocess
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, Callable

from . import build_lock, cached_modules, channel, flags, stamps
from .pretend_gpu import pretend_gpu

_BUILD_SCRIPTS = re.compile(r"setup.*\.py|_in_process\.py")  # the second is pip's


def install(folder: str, builder: Any, execute: Callable[[ModuleType], None]) -> None:
    """Run the code of torch.utils.cpp_extension, and then hook it."""
    with open(os.path.join(folder, "settings.json"), encoding="utf-8") as file:
        settings = json.load(file)
    sys.path += filter(None, [settings["tools"]])
    execute(builder)
    if not builder.__file__.startswith(settings["torch"] + os.sep) or _torch_stamp(settings) != settings["torch_stamp"]:
        _set_apart(builder)
        return
    build_lock.mend(builder)
    flags.keep_words_of_cxx()
    _hand_over_compiles(settings)
    cached_modules.install(builder, settings)
    loaded = _LoadedModules()
    sys.meta_path.append(loaded)
    for name in ("load", "load_inline"):
        setattr(builder, name, _mended_load(getattr(builder, name), loaded, settings))
    _mend_setup_script(builder, settings)


def _say(_id: str, message: str) -> None:
    sys.stderr.write(f"! {message}\n")


def _torch_stamp(settings: dict[str, Any]) -> list[int] | None:
    return stamps.stamp(os.path.join(settings["torch"], "version.py"))


def _set_apart(builder: Any) -> None:
    """Another torch than the planned one compiles by itself, into a folder of its own."""
    import hashlib

    torch = builder.torch
    name = hashlib.sha256(os.fsencode(f"{torch.__file__} {torch.__version__}")).hexdigest()[:16]
    folder = os.environ.get("TORCH_EXTENSIONS_DIR", name)
    if not folder.endswith(name):
        os.environ["TORCH_EXTENSIONS_DIR"] = os.path.join(folder, name)
    _say("", f"buildkit chose its toolchain for another torch than this {torch.__version__}. Start it again.")


def _hand_over_compiles(settings: dict[str, Any]) -> None:
    original = subprocess.Popen.__init__

    def start(popen: Any, args: Any, *rest: Any, **options: Any) -> None:
        command = channel.described(args, rest, options)
        done = stamps.stamp_file_of(command["argv"], command["cwd"], command["env"], settings) if command else None
        if done:
            answer = {"status": 0, "output": ""}
            if not done.is_current():
                answer = channel.ask_new_service(settings["service"], kind="program", command=command)
            args = channel.stand_in(answer)
            # The service speaks on the program's own stderr. What torch captures goes into its exception.
            is_captured = options.get("stdout") == subprocess.PIPE
            options.update(stdout=subprocess.PIPE if is_captured else subprocess.DEVNULL, stderr=None)
        original(popen, args, *rest, **options)

    subprocess.Popen.__init__ = start  # type: ignore[method-assign,assignment]


class _LoadedModules(dict):  # type: ignore[type-arg]
    """The last finder that is asked. An old torch let a loaded module be imported by its name, as StyleGAN does."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in self else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> Any:
        return self[spec.name]

    def exec_module(self, module: ModuleType) -> None:
        """It has run already."""


def _mended_load(load: Callable[..., Any], loaded: _LoadedModules, settings: dict[str, Any]) -> Callable[..., Any]:
    @functools.wraps(load)
    def mended(name: str, *args: Any, **options: Any) -> Any:
        _restore_architectures(settings)
        made = load(name, *args, **options)
        if isinstance(made, ModuleType):
            loaded[name] = made
        return made

    return mended


def _restore_architectures(settings: dict[str, Any]) -> None:
    """Programs empty or replace the list, which fails with no GPU or with a newer nvcc."""
    planned, found = ";".join(settings["archs"]), os.environ.get("TORCH_CUDA_ARCH_LIST")
    if planned and found != planned:
        os.environ["TORCH_CUDA_ARCH_LIST"] = planned
        if found:
            _say("", f"TORCH_CUDA_ARCH_LIST was changed to {found}; {planned} is built. To choose, give --arch.")


def _mend_setup_script(builder: Any, settings: dict[str, Any]) -> None:
    original = builder.BuildExtension.build_extensions

    def build_extensions(command: Any) -> None:
        command.force = True  # setuptools goes by the sources' times, and would keep a module of another torch
        _restore_architectures(settings)
        original(command)

    builder.BuildExtension.build_extensions = build_extensions
    is_script = _BUILD_SCRIPTS.fullmatch(os.path.basename("".join(sys.argv[:1])))
    if not (is_script or "setuptools.build_meta" in sys.modules):
        return  # a training program keeps the truth
    if settings["claim_cuda"]:
        builder.torch.version.cuda = settings["claim_cuda"]
    if settings["pretend_gpu"]:
        pretend_gpu(os.getcwd(), settings["archs"], functools.lru_cache(maxsize=None)(_say))
