"""The Record: all that is known of one build."""

import enum
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from buildkit import __version__
from buildkit.base import schema
from buildkit.base.errors import Notice
from buildkit.base.secrets import mask, masked
from buildkit.base.text import command_line
from buildkit.model.compilation import Compilation
from buildkit.model.facts import Facts, toolkits_by_fit
from buildkit.model.options import Options, flag_words
from buildkit.model.plan import Plan
from buildkit.model.porting import Port
from buildkit.model.recipe import Recipe
from buildkit.model.source import Clone, Kind, Origin, short_name
from buildkit.model.stack import Environment
from buildkit.model.stored.migrations import newest_version
from buildkit.model.variables import is_public

_MISMATCHES = ("cuda-major-mismatch", "cuda-minor-mismatch")
COMPILER_WARNING = "compiler-warning"  # the id that each has among the warnings, for --editable and --keep
PREBUILT_URL, PREBUILT_SHA256 = "prebuilt", "prebuilt sha256"  # among a wheel's inputs


class Status(enum.Enum):
    """How a build ended, or that it was only planned."""

    PLANNED = "planned"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    INTERRUPTED = "interrupted"


@dataclass(frozen=True)
class Wheel:
    """A built wheel's file and hash."""

    path: Path
    sha256: str


@dataclass(frozen=True)
class Prebuilt:
    """The maintainers' wheel that was taken in place of a build. A plan knows no hash."""

    url: str
    sha256: str | None


@dataclass(frozen=True)
class Cause:
    """A known cause of failure, and the line of the log that shows it."""

    id: str
    message: str
    fix: str
    line: str  # the text in the log
    line_number: int


@dataclass(frozen=True)
class Record:
    """All that is known of one build."""

    schema: int
    id: str | None
    status: Status
    target: str
    options: Options
    buildkit: str
    started: str = ""
    seconds: float = 0
    user: str = ""
    host: str = ""
    user_home: str = ""
    recipe: Recipe | None = None
    facts: Facts | None = None
    plan: Plan | None = None
    source: Origin | None = None
    inputs: dict[str, str] = field(default_factory=dict)  # the cache key's parts
    tools: tuple[str, ...] = ()
    variables: dict[str, str] = field(default_factory=dict)
    commands: tuple[str, ...] = ()
    timings: dict[str, float] = field(default_factory=dict)
    compilation: Compilation = field(default_factory=Compilation)
    warnings: tuple[Notice, ...] = ()
    repairs: tuple[Notice, ...] = ()
    modules: tuple[str, ...] = ()
    wheel: Wheel | None = None
    unrepeatable: str | None = None
    cached: bool = False
    installed: bool = False
    unchanged: bool = False  # the target had this very build already
    dependencies: tuple[str, ...] = ()  # that it has installed, or for a plan would
    causes: tuple[Cause, ...] = ()
    error: Notice | None = None
    log: Path | None = None
    record: Path | None = None
    private_variables: tuple[str, ...] = ()  # set, and perhaps read by the project; their values are not kept
    ignored_inputs: tuple[str, ...] = ()  # the files that git ignores and the build read
    ports: tuple[Port, ...] = ()
    kept: Path | None = None  # the build folder, for --keep
    run_command: str | None = None  # of a compile that a program started under `buildkit run`
    imports: tuple[str, ...] = ()  # by which its users reach it
    candidate: str | None = None  # of a plan: the first way to the wheel that is at hand
    pins: tuple[str, ...] = ()  # each dependency's version, whether this build has installed it or found it
    set_aside: dict[str, str] = field(default_factory=dict)  # each old pin, and the requirement in its place
    environment: Environment | None = None  # of a `setup`, whose builds have records of their own
    clone: Clone | None = None  # of a source that is a folder
    compiler_warnings: tuple[str, ...] = ()  # about the project's own files

    @property
    def name(self) -> str:
        return self.recipe.name if self.recipe else self.target

    @property
    def prebuilt(self) -> Prebuilt | None:
        url = self.inputs.get(PREBUILT_URL)
        return Prebuilt(url, self.inputs.get(PREBUILT_SHA256)) if url else None

    @property
    def is_wheel_file(self) -> bool:
        """Whether the user gave a wheel, so that nothing was built."""
        return bool(self.source and short_name(self.source.location).lower().endswith(".whl"))

    @property
    def is_without_toolchain(self) -> bool:
        """Whether a cached wheel stands in for a build that this machine could not make."""
        return bool(self.plan and not (self.plan.compiler or self.plan.provision) and self.inputs.get("compiler"))

    @property
    def has_source_to_replay(self) -> bool:
        is_build = not (self.run_command or self.is_wheel_file)
        return bool(is_build and self.recipe and self.plan and (self.source or self.prebuilt))

    @property
    def is_on_remote(self) -> bool:
        """Whether it built a folder whose remote has all that the build read."""
        return bool(self.clone and self.clone.is_on_remote and not self.ignored_inputs)

    def setup_flags(self) -> tuple[str, ...]:
        """The user's that setup.py was given."""
        return tuple(each for each in self.options.setup_flags if not self.plan or each in self.plan.flags)

    def user_variables(self) -> dict[str, str]:
        """The user's variables among its inputs. Releases before 0.4.0 kept the value of any that a project read."""
        return {name[1:]: value for name, value in self.inputs.items() if name[0] == "$" and name[1:].isidentifier()}

    def repeat_command(self) -> str:
        """The command that repeats this build, with every choice pinned."""
        if self.run_command:
            return mask(self.run_command)
        plan, source, options = self.plan, self.source, self.options
        if made := self.environment:
            torch = f"{made.stack.torch}+{made.stack.variant}"
            words = ["buildkit", "setup", *made.targets, "--python-version", made.stack.python, "--torch", torch]
            words += ["--arch", ";".join(made.archs)] if made.archs else ["--cpu"]
            return mask(command_line([*words, *replace(options, arch=None, as_of=made.as_of or "now").result_flags()]))
        words = ["buildkit", "build", self.target + (f"[{','.join(options.extras)}]" if options.extras else "")]
        if self.is_wheel_file:
            return mask(command_line(words + ([] if options.deps else ["--no-deps"])))
        if options.source:
            words += flag_words("source", options.source)
        pinned = source and (source.commit or (source.ref if source.kind is Kind.SDIST else None))
        if ref := pinned or options.ref:
            words += flag_words("ref", ref)
        if mode := plan.mode if plan else options.mode:
            words += ["--mode", str(mode)]
        if arch := ";".join(plan.archs) if plan else options.arch:
            words += flag_words("arch", arch)
        if options.as_of:
            words += ["--as-of", options.as_of]
        for name in plan.features if plan else options.features:
            words += flag_words("feature", name)
        for flag in masked(list(self.setup_flags())):
            words += flag_words("setup-flag", flag)
        fetched = plan and any(tool and tool.origin == "provisioned" for tool in (plan.toolkit, plan.compiler))
        switches = {"provision": fetched or options.provision, "allow-minor-mismatch": options.allow_minor_mismatch}
        switches |= {"no-accel": not options.accel, "no-port": not options.port, "debug-info": options.debug_info}
        switches |= {"no-deps": not options.deps, "editable": options.editable}
        switches["from-source"] = bool(plan and not plan.prebuilt and self.recipe and self.recipe.prebuilt)
        words += [f"--{name}" for name, given in switches.items() if given]
        setting = 'set "{0}={1}" && ' if self.facts and self.facts.python.system == "win32" else "{0}={2} "
        read = {name: value for name, value in self.user_variables().items() if is_public(name, self.recipe)}
        variables = [setting.format(name, value, command_line([value])) for name, value in read.items()]
        return mask("".join(variables) + command_line(words))

    def summary(self) -> dict[str, Any]:
        """What `--json` prints."""
        plan, torch = self.plan, self.facts.torch if self.facts else None
        public = {
            "schema": self.schema,
            "id": self.id,
            "name": self.name,
            "status": self.status,
            "mode": plan and plan.mode,
            "fallback": bool(plan and plan.fallback),
            "reasons": plan.reasons if plan else (),
            "torch": torch and {"version": torch.version, "cuda": torch.cuda},
            "toolkit": self._toolkit(),
            "compiler": plan and plan.compiler and str(plan.compiler),
            "architectures": plan.archs if plan else (),
            "ref": plan and plan.ref,
            "revision": plan and plan.revision,
            "features": plan.features if plan else (),
            "left_out": plan.left_out if plan else {},
            "jobs": plan and plan.jobs,
            "editable": self.options.editable,
            "repeat": self.repeat_command(),
        }
        own = "source modules wheel cached installed unchanged warnings repairs ports causes seconds log record error"
        own += " kept prebuilt candidate dependencies pins clone"
        return dict(masked(schema.plain(public | {name: getattr(self, name) for name in own.split()})))

    def _toolkit(self) -> dict[str, object] | None:
        """The toolkit that is used, or for a fallback the one that did not match."""
        toolkit = self.plan and self.plan.toolkit
        if self.plan and self.facts and any(reason.id in _MISMATCHES for reason in self.plan.reasons):
            toolkit = toolkits_by_fit(self.facts.toolkits, self.plan.torch)[0]
        return {"version": toolkit.version, "home": toolkit.home if toolkit.home.name else None} if toolkit else None


def blank(target: str, options: Options) -> Record:
    """The record of a build that has not begun."""
    return Record(newest_version("record"), None, Status.PLANNED, target, options, __version__)
