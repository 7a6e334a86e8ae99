"""The CompileContext: what the analysis, the accelerators and the graph of one build share."""

from dataclasses import dataclass
from pathlib import Path

from buildkit.base.context import Context
from buildkit.base.events import Journal
from buildkit.compile.command import ObservedCommand
from buildkit.compile.diagnostics import Diagnostics
from buildkit.compile.run import object_cache
from buildkit.compile.run.slots import Slots
from buildkit.compile.trace.inputs import Fingerprints
from buildkit.compile.trace.places import Places
from buildkit.model.source import IgnoredFiles
from buildkit.model.spec import BuildSpec
from buildkit.model.variables import COMPILER_VARIABLES
from buildkit.target.hardware import cpu_identity


@dataclass(frozen=True)
class CompileContext:
    """One build's scratch copy, and all that surrounds its compiles."""

    spec: BuildSpec
    tree: Path
    env: dict[str, str]  # as the backend was given it
    cc: tuple[str, ...]  # the C compiler and its arguments
    salt: str  # for a digest that may cover a secret
    store: Path  # holds objects/, headers/ and costs/
    cpu: str
    places: Places
    fingerprints: Fingerprints
    journal: Journal
    wrapper: tuple[str, ...]  # ccache or sccache
    diagnostics: Diagnostics  # where the compilers' output goes
    slots: Slots
    is_piecemeal: bool = False  # whether the units come in batches that differ from one build to the next

    @classmethod
    def create(
        cls,
        spec: BuildSpec,
        tree: Path,
        env: dict[str, str],
        cc: tuple[str, ...],
        ignored: IgnoredFiles | None,
        said: Diagnostics,
        context: Context,
    ) -> "CompileContext":
        """The context of compiles in this scratch copy."""
        home, cache = context.home, spec.options.cache
        wrapper = object_cache.find(env) if spec.plan.accel and cache else ()
        object_cache.start_server(wrapper, context.env)
        return cls(
            spec=spec,
            tree=tree,
            env=env,
            cc=cc or ("cc",),
            salt=home.salt(),
            store=home.cache if cache else tree.parent / "store",
            cpu=cpu_identity(context.env),
            places=Places.of(spec, home, ignored, tree.parent),
            fingerprints=Fingerprints(),
            journal=context.journal,
            wrapper=wrapper,
            diagnostics=said,
            slots=context.answers.setdefault(Slots, Slots()),
        )

    def __getstate__(self) -> dict[str, object]:
        """Another process gets the plain values, which are all that the analysis uses."""
        shared = ("journal", "diagnostics", "slots")
        return {name: value for name, value in vars(self).items() if name not in shared}

    @property
    def is_gcc(self) -> bool:
        compiler = self.spec.plan.compiler
        return bool(compiler and compiler.kind == "gcc")

    @property
    def unit_memory(self) -> int:
        """What the recipe expects one CUDA unit to take, in bytes."""
        return int(self.spec.recipe.unit_memory_gb * 2**30)

    def variables_of(self, command: ObservedCommand) -> dict[str, str | None]:
        """Those that can change what it makes: the compilers' own, and any that the build has set or unset."""
        changed = {name for name in {*command.env, *self.env} if command.env.get(name) != self.env.get(name)}
        names = (changed | command.env.keys() & COMPILER_VARIABLES) - {"MAX_JOBS", "LC_CTYPE"}
        values = {name: command.env.get(name) for name in names if not name.startswith(("_PYPROJECT_HOOKS", "PEP517"))}
        return {name: value and self.places.name(value) for name, value in values.items()}
