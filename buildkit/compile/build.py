"""From a scratch copy to the wheel that the project's own backend makes of it."""

import os
import re
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

from buildkit.base import files, secrets
from buildkit.base.context import Context
from buildkit.base.errors import BuildError, Notice
from buildkit.base.events import Journal, Progress
from buildkit.compile import cmake, environment, launched
from buildkit.compile.context import CompileContext
from buildkit.compile.diagnostics import Diagnostics
from buildkit.compile.hooks import HookCaller
from buildkit.compile.interceptor import Interceptor
from buildkit.compile.ledger import Ledger
from buildkit.compile.observed import ObservedCommand
from buildkit.compile.port.store import apply_patches, apply_ports
from buildkit.compile.settings import repair_settings
from buildkit.compile.toolchain.assemble import Toolchain, assemble, banner_home
from buildkit.fetch import build_tools, project
from buildkit.fetch.pip import Pip
from buildkit.fetch.sources.ignored import offer
from buildkit.model.compilation import Compilation
from buildkit.model.options import Mode
from buildkit.model.porting import SUPPLIED
from buildkit.model.recipe import Workaround
from buildkit.model.source import IgnoredFiles, Kind, Source
from buildkit.model.spec import BuildSpec
from buildkit.model.stored.cache_entry import OutsideInputs
from buildkit.model.variables import WHOLE_ENVIRONMENT
from buildkit.target.interpreter import message_in

_COMPILING = re.compile(r"(?:-c |/T[pc])\"?(\S+\.(?:cu|cpp|cc|cxx|c))\b")


@dataclass(frozen=True)
class PreparedBuild:
    """A patched scratch copy, with its build tools and variables."""

    tree: Path
    project: Path  # in it
    hooks: HookCaller
    variables: dict[str, str]  # those that buildkit sets
    tools: tuple[str, ...]
    requires: tuple[str, ...]  # what the backend asked for
    cc: tuple[str, ...]
    ignored: IgnoredFiles | None
    dependencies: tuple[str, ...]  # of the wheel to come, as far as they are known


@dataclass(frozen=True)
class BackendResult:
    """What the backend made, or why it failed, and what it was seen to do."""

    wheel: Path | BuildError
    compilation: Compilation
    reads: frozenset[str] = frozenset()  # the variables that the project looked at
    unseen: tuple[str, ...] = ()  # what else it may have read
    declared: tuple[str, ...] = ()  # its modules
    issued: str = ""
    outside: OutsideInputs | None = None
    ignored_inputs: tuple[str, ...] = ()
    commands: tuple[ObservedCommand, ...] = ()  # its compiles
    homes: dict[str, str] | None = None  # of its packages


def prepare(
    spec: BuildSpec, source: Source, scratch: Path, context: Context, asked: tuple[str, ...] | None = None
) -> PreparedBuild:
    """Copy and patch the source, and get the tools that it and its backend ask for. `asked` is its earlier answer."""
    tree, pip = scratch / "src", Pip(spec.facts.python, context)
    source.copy_to(tree)
    offered = offer(source.ignored, tree) if source.ignored else ()
    toolchain = assemble(spec.plan, spec.facts, scratch, context)
    home = source.project_in(tree)
    apply_patches(spec, home, context.journal)
    apply_ports(spec.porting, tree)
    backend = project.read_backend(home)
    settings = _driver_settings(spec, scratch, toolchain, context.journal) | {"ignored": offered}
    environment.offer_ninja(scratch)
    (scratch / "tmp").mkdir(exist_ok=True)
    for_cmake = {}
    if spec.plan.compiler and project.uses_cmake(home):
        for_cmake = cmake.variables(spec, toolchain, context.env) | cmake.build_variables(spec, toolchain, scratch)
        for_cmake = {name: value for name, value in for_cmake.items() if name not in spec.plan.env}
    # nvcc's line information holds each file's time. A user's folder keeps its own: they say what is to be regenerated.
    for path in tree.rglob("*") if source.origin.kind is not Kind.FOLDER else ():
        if not path.is_symlink():
            os.utime(path, (environment.EPOCH,) * 2)

    def with_tools(dynamic: tuple[str, ...], dependencies: tuple[str, ...] = ()) -> PreparedBuild:
        requires = (*backend.requires, *dynamic, *spec.recipe.build_requires)
        folder = build_tools.provide(home, requires, spec.pins, spec.plan, pip)
        variables = environment.chosen(spec, toolchain, folder, scratch, context.env) | for_cmake
        hooks = HookCaller(spec, backend, environment.inherited(spec.recipe, context.env) | variables, settings)
        tools = build_tools.versions_in(folder)
        return PreparedBuild(tree, home, hooks, variables, tools, dynamic, toolchain.cc, source.ignored, dependencies)

    return with_tools(*_dynamic_requirements(with_tools(()), context.journal)) if asked is None else with_tools(asked)


def _dynamic_requirements(build: PreparedBuild, journal: Journal) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """What the backend needs to build, and the dependencies that it writes down meanwhile.

    It is asked in a copy, and may fail: a setup.py may not bear a second run, or one without its flags.
    """
    copy = shutil.copytree(build.tree, build.tree.with_name("asked"), symlinks=True)
    home = copy / build.project.relative_to(build.tree)
    said: list[str] = []
    try:
        asked = build.hooks.call("get_requires_for_build_wheel", copy, home, journal, said.append)
        return tuple(asked), tuple(project.stated_requirements(home))
    except BuildError:
        journal.note(f"the backend did not name its build requirements: {' '.join(said[-1:])}")
        return (), tuple(project.stated_requirements(build.project))
    finally:
        files.remove(copy)


def build_wheel(spec: BuildSpec, build: PreparedBuild, context: Context, *, dry: bool = False) -> BackendResult:
    """Run the backend. A failure is returned, so that the record gets what came before it.

    A `dry` run compiles and links nothing that it can observe, and only shows what the build would issue.
    """
    scratch, options, journal = build.tree.parent, spec.options, context.journal
    said = Diagnostics(build.tree, build.project, build.ignored.root if build.ignored else None, journal)
    compile_context = CompileContext.create(spec, build.tree, build.hooks.env, build.cc, build.ignored, said, context)
    by_cmake = scratch / cmake.LAUNCHED if (scratch / cmake.LAUNCHED).exists() else None
    compile_context = replace(compile_context, is_piecemeal=bool(by_cmake))
    ledger = Ledger(compile_context, build.ignored)
    interceptor = Interceptor(compile_context, ledger, dry=dry)
    observes = spec.facts.python.system != "win32"
    settings = build.hooks.settings | {"observe": observes, "rehearse": spec.plan.accel and not dry}
    settings["launched"] = by_cmake and str(by_cmake)
    heard = _BackendListener(interceptor, ledger, compile_context, settings)
    (scratch / "wheel").mkdir()
    journal.emit(Progress("running setup.py"))
    try:
        name = replace(build.hooks, settings=settings).call(
            "build_wheel", build.tree, build.project, journal, heard.hear, str(scratch / "wheel")
        )
    except BuildError as error:
        failure = said.completed(interceptor.error or error)
        return BackendResult(failure, interceptor.compilation, commands=interceptor.compiles)
    finally:
        for warning in said.warnings() if options.editable or options.keep else ():
            journal.warn(warning)
        _warn_of_withheld(heard.reads, context)
    if not build.hooks.backend.name.startswith("setuptools."):
        heard.unseen.add(f"whatever {build.hooks.backend.name} reads")
    issued, outside = ledger.issued(scratch / "wheel" / name), ledger.outside()
    interceptor.remember(outside)
    if ledger.blind_spot and options.cache:
        journal.note(f"this wheel will not be used again, since {ledger.blind_spot}")
    return BackendResult(
        wheel=scratch / "wheel" / name,
        compilation=interceptor.compilation,
        reads=frozenset(heard.reads),
        unseen=tuple(sorted(heard.unseen)),
        declared=tuple(sorted(heard.declared)),
        issued=issued,
        outside=outside,
        ignored_inputs=ledger.ignored_inputs(),
        commands=interceptor.compiles,
        homes=heard.homes,
    )


def _warn_of_withheld(reads: set[str], context: Context) -> None:
    """Name each variable that setup.py asked for, and did not get as the user has it."""
    given = secrets.without_secrets(context.env)
    for name in sorted(context.env):
        is_wanted = name in reads or (name.lower().endswith("_proxy") and WHOLE_ENVIRONMENT in reads)
        if is_wanted and given.get(name) != context.env[name]:
            message = f"setup.py asks for {name}, which holds a secret. The secret was kept from it."
            fix = f"If you trust this source with it, set {secrets.PASSED}={name}."
            context.journal.warn(Notice("secret-withheld", message, fix))


def _driver_settings(spec: BuildSpec, scratch: Path, toolchain: Toolchain, journal: Journal) -> dict[str, object]:
    plan, recipe = spec.plan, spec.recipe
    banner = None
    if plan.mode is not Mode.FULL and Workaround.NVCC_BANNER in recipe.workarounds:
        banner = banner_home(scratch, plan.torch)
        message = (
            "setup.py runs `nvcc -V` even when it compiles no CUDA, so it was shown a stand-in that only answers that."
        )
        journal.repair(Notice("nvcc-banner", message))
    settings = repair_settings(spec, toolchain)
    if claimed := settings["claim_cuda"]:
        message = (
            f"For --allow-minor-mismatch, setup.py was told that torch's CUDA is {claimed}, not {plan.torch.cuda}."
        )
        journal.repair(Notice("cuda-minor-mismatch", message))
    return settings | {
        "system": spec.facts.python.system,
        "observe": False,
        "banner_home": banner and str(banner),
        "launched": None,
        "links": None if spec.facts.python.system == "win32" else str(scratch / "links"),
        "supplied": str(scratch / "src" / SUPPLIED) if spec.porting.supplies_headers else None,
    }


class _BackendListener:
    """Follows the backend's output, and passes its questions to the interceptor."""

    def __init__(
        self, interceptor: Interceptor, ledger: Ledger, context: CompileContext, settings: dict[str, object]
    ) -> None:
        self._interceptor, self._ledger, self._settings = interceptor, ledger, settings
        self._said, self._journal, self._accel = context.diagnostics, context.journal, context.spec.plan.accel
        self._units = self._seen = 0
        self.reads: set[str] = set()
        self.unseen: set[str] = set()
        self.declared: set[str] = set()
        self.homes: dict[str, str] = {}

    def hear(self, line: str) -> str | None:
        message = message_in(line)
        if not message:
            if line.strip():
                self._said.log(line)
            if self._units and (found := _COMPILING.search(line)):
                self._seen += 1
                self._journal.emit(Progress(Path(found[1]).name, min(self._seen, self._units), self._units))
        elif message["kind"] == "repair":
            self._journal.repair(Notice(message["id"], message["message"]))
        elif message["kind"] == "variable":
            self.reads.add(message["name"])
        elif message["kind"] == "declared":
            self.declared.update(message["modules"])
            self._units += 0 if self._accel else message["units"]
        elif message["kind"] == "homes":
            self.homes = message["folders"]
        elif message["kind"] == "opened":
            self._ledger.opened(Path(message["name"]))
        elif message["kind"] == "unseen":
            self.unseen.add(message["name"])
        elif message["kind"] == "launched":
            self.unseen.add("whatever CMake reads")
            asked = list(map(Path, message["files"]))
            launched.answer(asked, self._interceptor, self._settings, self._journal, accel=self._accel)
            return "answered"
        else:
            return self._interceptor.answer(message)
        return None
