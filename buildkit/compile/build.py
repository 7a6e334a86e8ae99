"""From a scratch copy to the wheel that the project's own backend makes of it."""

from __future__ import annotations

import json
import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from buildkit import files, process
from buildkit.compile import environment, tools
from buildkit.compile.graph import compile_units
from buildkit.compile.jobs import Compilation
from buildkit.compile.setting import Setting
from buildkit.errors import BuildError, Notice
from buildkit.journal import Progress
from buildkit.options import Mode, Options
from buildkit.piptool import Pip
from buildkit.plan.model import Plan
from buildkit.plan.revision import applies
from buildkit.probe.facts import Facts
from buildkit.probe.hardware import cpu_identity
from buildkit.probe.target import message_in
from buildkit.recipe.model import Recipe, Workaround
from buildkit.text import dotted, numbers
from buildkit.toolchain.assemble import Toolchain, banner_home

_LAUNCH = Path(__file__).parent / "backend" / "launch.py"
_COMPILING = re.compile(r"(?:-c |/T[pc])\"?(\S+\.(?:cu|cpp|cc|cxx|c))\b")


@dataclass(frozen=True)
class Order:
    recipe: Recipe
    plan: Plan
    facts: Facts
    options: Options
    pins: tuple[str, ...] = ()


@dataclass
class Work:
    """What a build did, filled in as it goes so that a failed one has it too."""

    variables: dict[str, str] = field(default_factory=dict)
    tools: tuple[str, ...] = ()
    reads: set[str] = field(default_factory=set)
    declared: list[str] = field(default_factory=list)
    compilation: Compilation = field(default_factory=Compilation)


def apply_patches(order: Order, tree: Path, pip: Pip) -> None:
    for patch in (each for each in order.recipe.patches if applies(each, order.plan.torch, order.facts.python)):
        path = tree / patch.file
        text = path.read_bytes().replace(b"\r\n", b"\n") if path.is_file() else b""
        if patch.find.encode() in text:
            files.write(path, text.replace(patch.find.encode(), patch.replace.encode()))
            pip.journal.repair(Notice("recipe-patch", f"Patched {patch.file}: {patch.reason}"))
        else:
            pip.journal.log(f"buildkit: this revision of {patch.file} has no place for the patch ({patch.reason})")


def build_wheel(order: Order, tree: Path, toolchain: Toolchain, pip: Pip, work: Work) -> Path:
    plan, python, scratch, journal = order.plan, order.facts.python, tree.parent, pip.journal
    apply_patches(order, tree, pip)
    backend = tools.read_backend(tree)
    tool_folder = tools.provide(tree, backend, order.recipe.build_requires, order.pins, plan.torch, pip)
    work.tools = tools.versions_in(tool_folder)
    work.variables = environment.chosen(plan, python, toolchain, tool_folder, scratch, cache=order.options.cache)
    env = environment.inherited(order.recipe) | work.variables
    environment.offer_ninja(scratch)
    (scratch / "tmp").mkdir(exist_ok=True)
    for path in (path for path in tree.rglob("*") if not path.is_symlink()):
        os.utime(path, (environment.EPOCH,) * 2)  # nvcc's line information holds each file's time
    (scratch / "spec.json").write_text(json.dumps(_spec(order, tree, backend, toolchain, pip)), encoding="utf-8")
    setting = Setting(
        plan=plan,
        tree=tree,
        env=env,
        store=pip.home.cache if order.options.cache else scratch / "store",
        debug_flags=0 if _wants_debug_info(order.options) else python.cflags.split().count("-g"),
        use_wrapper=order.options.cache,
        unit_memory=int(order.recipe.unit_memory_gb * 2**30),
        cpu=cpu_identity(),
    )
    listener = _Listener(setting, order.facts.machine.memory, pip, work)
    argv = [python.executable, _LAUNCH, scratch / "spec.json"]
    journal.command(argv)
    journal.emit(Progress("running setup.py"))
    result = process.run(argv, env=env, cwd=tree, on_line=listener.hear, interactive=True)
    if not result.ok or not listener.wheel:
        raise BuildError("build-failed", f"The build of {plan.name} failed with status {result.status}.")
    return scratch / "wheel" / listener.wheel


def _wants_debug_info(options: Options) -> bool:
    return options.debug_info or any("-g" in os.environ.get(name, "").split() for name in ("CFLAGS", "CXXFLAGS"))


def _spec(order: Order, tree: Path, backend: tools.Backend, toolchain: Toolchain, pip: Pip) -> dict[str, object]:
    plan, recipe, scratch = order.plan, order.recipe, tree.parent
    banner = None
    if plan.mode is not Mode.FULL and Workaround.NVCC_BANNER in recipe.workarounds:
        banner = banner_home(scratch, plan.torch)
        message = (
            "setup.py runs `nvcc -V` even when it compiles no CUDA, so it was shown a stand-in that only answers that."
        )
        pip.journal.repair(Notice("nvcc-banner", message))
    claimed = dotted(plan.toolkit.version) if plan.minor_mismatch and plan.toolkit else None
    if claimed:
        message = (
            f"For --allow-minor-mismatch, setup.py was told that torch's CUDA is {claimed}, not {plan.torch.cuda}."
        )
        pip.journal.repair(Notice("cuda-minor-mismatch", message))
    unseen = plan.mode is Mode.FULL and not any(gpu.visible for gpu in order.facts.gpus)
    (scratch / "wheel").mkdir()
    return {
        "tree": str(tree),
        "wheel_dir": str(scratch / "wheel"),
        "backend": backend.name,
        "backend_path": backend.path,
        "flags": plan.flags,
        "system": order.facts.python.system,
        "accel": plan.accel,
        "banner_home": banner and str(banner),
        "claim_cuda": claimed,
        "pretend_gpu": unseen and Workaround.PRETEND_GPU in recipe.workarounds,
        "standard": plan.torch.cxx_standard,
        "archs": plan.archs,
        "asked": plan.arch_origin != "torch and nvcc",
        "explicit": numbers(plan.torch.version) < (1, 7),  # which may pass on neither the architectures nor CC
        "accepted": plan.toolkit.archs if plan.toolkit else (),
        "keep_architectures": recipe.keep_architectures,
        "links": None if order.facts.python.system == "win32" else str(scratch / "links"),
        "libstdcxx_dir": toolchain.libstdcxx_dir and str(toolchain.libstdcxx_dir),
    }


class _Listener:
    """Follows the backend's output, and answers when it hands its units over."""

    def __init__(self, setting: Setting, memory: int, pip: Pip, work: Work) -> None:
        self.setting, self.memory, self.journal, self.work = setting, memory, pip.journal, work
        self.wheel: str | None = None
        self.units = self.seen = 0

    def hear(self, line: str) -> str | None:
        message = message_in(line)
        if not message:
            if line.strip():
                self.journal.log(line)
            if self.units and (found := _COMPILING.search(line)):
                self.seen += 1
                self.journal.emit(Progress(Path(found[1]).name, min(self.seen, self.units), self.units))
        elif message["kind"] == "repair":
            self.journal.repair(Notice(message["id"], message["message"]))
        elif message["kind"] == "variable":
            self.work.reads.add(message["name"])
        elif message["kind"] == "declared":
            self.work.declared += message["modules"]
            self.units += 0 if self.setting.plan.accel else message["units"]
        elif message["kind"] == "wheel":
            self.wheel = message["name"]
        elif message["kind"] == "compile":
            self.work.compilation = compile_units(self.setting, self.memory, self.journal)
            return "done"
        return None
