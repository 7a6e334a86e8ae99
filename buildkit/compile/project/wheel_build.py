"""From a scratch copy to the wheel that the project's own backend makes of it."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from buildkit.base import files, secrets
from buildkit.base.context import Context
from buildkit.base.errors import BuildError, Notice
from buildkit.base.events import Journal, Progress
from buildkit.base.text import numbers
from buildkit.compile import channel
from buildkit.compile.command import ObservedCommand
from buildkit.compile.context import CompileContext
from buildkit.compile.diagnostics import Diagnostics
from buildkit.compile.project import cmake, environment
from buildkit.compile.project.hooks import HookCaller
from buildkit.compile.project.repair_settings import repair_settings
from buildkit.compile.service import CompileService
from buildkit.compile.toolchain.assemble import Toolchain, assemble, banner_home
from buildkit.compile.trace.build_trace import BuildTrace
from buildkit.model.compilation import Compilation
from buildkit.model.libraries import table as library_table
from buildkit.model.options import Mode
from buildkit.model.porting import SUPPLIED
from buildkit.model.recipe import Workaround
from buildkit.model.source import IgnoredFiles
from buildkit.model.spec import BuildSpec
from buildkit.model.stored.cache_entry import OutsideInputs
from buildkit.model.variables import WHOLE_ENVIRONMENT
from buildkit.port.store import apply_patches, apply_ports
from buildkit.provide import build_tools
from buildkit.source import project
from buildkit.source.checkout import add_git
from buildkit.source.ignored import offer
from buildkit.source.products import BINARY
from buildkit.source.snapshot import Source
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
    linked: frozenset[str] = frozenset()  # the hash of each module whose link was seen
    slimmed: tuple[str, ...] = ()  # see CompileService.slimmed_modules
    warnings: tuple[str, ...] = ()


def prepare(
    spec: BuildSpec, source: Source, scratch: Path, context: Context, asked: tuple[str, ...] | None = None
) -> PreparedBuild:
    """Copy and patch the source, and get the tools that it and its backend ask for. `asked` is its earlier answer."""
    tree = scratch / "src"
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
    for_libraries = _library_variables(spec, context)
    if not source.folder:  # a user's folder keeps its own times: they say what is to be made again
        _fix_times(tree)
    add_git(tree, source.snapshot.repositories, context.env)

    def with_tools(dynamic: tuple[str, ...], dependencies: tuple[str, ...] = ()) -> PreparedBuild:
        undeclared = (*spec.porting.repaired("build-tool"), *spec.porting.repaired("numpy-headers"))
        requires = (*backend.requires, *dynamic, *spec.recipe.build_requires, *undeclared)
        folder = build_tools.provide(home, requires, spec, context)
        variables = environment.chosen(spec, toolchain, folder, scratch, context.env) | for_cmake | for_libraries
        hooks = HookCaller(spec, backend, environment.inherited(spec.recipe, context.env) | variables, settings)
        tools = build_tools.versions_in(folder)
        return PreparedBuild(tree, home, hooks, variables, tools, dynamic, toolchain.cc, source.ignored, dependencies)

    return with_tools(*_dynamic_requirements(with_tools(()), context.journal)) if asked is None else with_tools(asked)


def _library_variables(spec: BuildSpec, context: Context) -> dict[str, str]:
    if not (names := spec.porting.repaired("library-fetched")):
        return {}
    from buildkit.provide import libraries

    wanted = (library_table()[name] for name in names)
    return libraries.variables(wanted, spec.plan.torch.glibcxx, {**context.env, **spec.plan.env}, context)


def _fix_times(tree: Path) -> None:
    """nvcc's line information holds each file's time. A binary is dated earlier, so that make would not trust it."""
    for path in (each for each in tree.rglob("*") if not each.is_symlink()):
        is_binary = BINARY.fullmatch(path.name) or path.suffix in (".o", ".a")
        os.utime(path, (environment.EPOCH - 2 if is_binary else environment.EPOCH,) * 2)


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
    compile_context = replace(compile_context, is_piecemeal=(scratch / cmake.LAUNCHER).exists())
    trace = BuildTrace(compile_context, build.ignored)
    service = CompileService(compile_context, trace, build.hooks.settings, dry=dry)
    heard = _BackendListener(trace, compile_context)
    (scratch / "wheel").mkdir()
    journal.emit(Progress("running setup.py"))
    try:
        with _serving(service, build.hooks, scratch, rehearse=spec.plan.accel and not dry) as hooks:
            name = hooks.call("build_wheel", build.tree, build.project, journal, heard.hear, str(scratch / "wheel"))
    except BuildError as error:
        failure = said.completed(service.error or error)
        return BackendResult(failure, service.compilation, commands=service.compiles, warnings=said.warnings())
    finally:
        _warn_of_withheld(heard.reads, context)
    if compile_context.is_piecemeal:
        heard.unseen.add("whatever CMake reads")
    if not build.hooks.backend.name.startswith("setuptools."):
        heard.unseen.add(f"whatever {build.hooks.backend.name} reads")
    issued, outside = trace.issued(scratch / "wheel" / name), trace.outside()
    service.remember(outside)
    if trace.blind_spot and options.cache:
        journal.note(f"this wheel will not be used again, since {trace.blind_spot}")
    return BackendResult(
        wheel=scratch / "wheel" / name,
        compilation=service.compilation,
        reads=frozenset(heard.reads),
        unseen=tuple(sorted(heard.unseen)),
        declared=tuple(sorted(heard.declared)),
        issued=issued,
        outside=outside,
        ignored_inputs=trace.ignored_inputs(),
        commands=service.compiles,
        homes=heard.homes,
        linked=frozenset(trace.modules),
        slimmed=service.slimmed_modules(),
        warnings=said.warnings(),
    )


@contextmanager
def _serving(service: CompileService, hooks: HookCaller, scratch: Path, *, rehearse: bool) -> Iterator[HookCaller]:
    """The backend with a channel to the service. On Windows it has none, and compiles by itself."""
    if hooks.spec.facts.python.system == "win32":
        yield hooks
        return
    with channel.listening() as opened:
        files.write(scratch / cmake.ADDRESS, opened.address)
        settings = hooks.settings | {"channel": opened.address, "rehearse": rehearse}
        yield replace(hooks, settings=settings, on_idle=lambda: opened.serve_waiting(service.answer))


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
        "channel": None,
        "conforming_preprocessor": bool(plan.toolkit and numbers(plan.toolkit.version) >= (13, 2)),
        "repairs": {each.id: spec.porting.repaired(each.id) for each in spec.porting.repairs},
        "banner_home": banner and str(banner),
        "links": None if spec.facts.python.system == "win32" else str(scratch / "links"),
        "supplied": str(scratch / "src" / SUPPLIED) if spec.porting.supplies_headers else None,
    }


class _BackendListener:
    """Follows the backend's output, and collects what our code in it reports."""

    def __init__(self, trace: BuildTrace, context: CompileContext) -> None:
        self._trace = trace
        self._said, self._journal, self._accel = context.diagnostics, context.journal, context.spec.plan.accel
        self._units = self._seen = 0
        self.reads: set[str] = set()
        self.unseen: set[str] = set()
        self.declared: set[str] = set()
        self.homes: dict[str, str] = {}

    def hear(self, line: str) -> None:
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
            self._trace.opened(Path(message["name"]))
        elif message["kind"] == "unseen":
            self.unseen.add(message["name"])
