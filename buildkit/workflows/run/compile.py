"""One compile that a program under `buildkit run` hands over: port, compile, link and record."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from buildkit.base import files, process, schema
from buildkit.base.context import Context
from buildkit.base.errors import BuildError, Notice, Refusal
from buildkit.base.events import Waiting
from buildkit.base.text import command_line
from buildkit.compile.analysis.units import MODULE_FLAG
from buildkit.compile.backend.stamps import is_ninja_build, stamp_file_of
from buildkit.compile.command import ObservedCommand, ninja_commands
from buildkit.compile.jit.executor import Stamps, execute
from buildkit.compile.jit.jit_environment import JitConfig
from buildkit.compile.jit.sources import JitSources
from buildkit.model.options import Mode
from buildkit.model.record import Record, blank
from buildkit.model.spec import BuildSpec
from buildkit.model.variables import kept_from_logs
from buildkit.target.hardware import find_gpus, measure_machine
from buildkit.wheels import pruning
from buildkit.workflows.build import porting
from buildkit.workflows.build.planned import PlannedBuild
from buildkit.workflows.build.record import StageResults, recording


def compile_for(call: ObservedCommand, folder: Path, started_by: Sequence[str], context: Context) -> Record | None:
    """Do what this call of ninja or of a compiler would do. It is None when another process has just done that."""
    stack = schema.read_own(JitConfig, folder / "stack.json")
    if not stack:
        raise Refusal("run-folder-lost", f"{folder} was removed while the program ran.", "Start the program again.")
    settings = json.loads(files.read_or_empty(folder / "settings.json"))
    stamp_file = stamp_file_of(list(call.argv), str(call.cwd), call.env, settings)
    assert stamp_file
    waiting = Waiting("waiting for another process, which is compiling the same module")
    with context.home.claim(stamp_file.file, lambda: context.journal.emit(waiting)):
        if stamp_file.is_current():
            return None
        commands = ninja_commands(call) if is_ninja_build(call.argv) else [call]
        spec = _spec_of(stack.spec, call, commands or [], context)
        start = replace(blank(spec.plan.name, spec.options), run_command=_run_command(spec, started_by))
        with recording(start, spec.plan.name, context) as done:
            done.build = PlannedBuild(spec.plan.name, spec, replace(context, journal=done.journal))
            _check(done.build)
            Path(stamp_file.file).unlink(missing_ok=True)
            if commands and any(each.source for each in commands):
                (call.cwd / ".ninja_log").unlink(
                    missing_ok=True
                )  # with its log, ninja would take our objects for its own
                if stamps := _port_and_compile(commands, settings, done):
                    files.write(Path(stamp_file.file), stamp_file.text(stamps))
            else:
                _run_as_it_stands(call, done.build)
    pruning.prune(context.home, pruning.cap(context.env), spare={folder, *call.cwd.parents})
    return done.record()


def _spec_of(spec: BuildSpec, call: ObservedCommand, commands: list[ObservedCommand], context: Context) -> BuildSpec:
    """The stack's plan, for this module and on the machine as it is now."""
    names = (word.removeprefix(MODULE_FLAG) for each in commands for word in each.argv if word.startswith(MODULE_FLAG))
    name, asked = next(names, call.cwd.name), call.env.get("MAX_JOBS", "")
    mode = Mode.FULL if any(each.is_nvcc for each in commands) else Mode.CPP
    jobs = int(asked) if asked.isdecimal() and int(asked) else spec.plan.jobs
    reasons = spec.plan.reasons if mode is Mode.FULL else ()
    plan = replace(spec.plan, name=name, mode=mode, jobs=jobs, fallback=False, reasons=reasons)
    facts = replace(spec.facts, machine=measure_machine(context.env), gpus=find_gpus(context.env)[0])
    return replace(spec, recipe=replace(spec.recipe, name=name), plan=plan, facts=facts)


def _run_command(spec: BuildSpec, started_by: Sequence[str]) -> str:
    options = replace(spec.options, arch=";".join(spec.plan.archs) or None)
    switches = {"--provision": options.provision, "--no-accel": not options.accel, "--no-port": not options.port}
    flags = [*options.result_flags(), *(flag for flag, given in switches.items() if given)]
    return command_line(["buildkit", "run", *flags, "--", *started_by])


def _check(build: PlannedBuild) -> None:
    journal, plan = build.context.journal, build.spec.plan
    journal.keep_out(kept_from_logs(build.context.env, build.spec.recipe))
    for reason in plan.reasons:
        raise Refusal(reason.id, f"{plan.name} has CUDA code, which cannot be compiled: {reason.message}", reason.fix)
    for notice in plan.warnings if plan.mode is Mode.FULL else ():
        journal.warn(notice)


def _run_as_it_stands(call: ObservedCommand, build: PlannedBuild) -> None:
    journal = build.context.journal
    message = f"The commands of {build.target} need a shell, so they run as they stand, with no repair or port."
    journal.warn(Notice("commands-need-shell", message, "Look for $, ` or * in its flags and paths."))
    with journal.stage("build"):
        journal.command(call.argv)
        if not process.run(call.argv, env=call.env, cwd=call.cwd, on_line=journal.log).ok:
            raise BuildError("compile-failed", f"{build.target} did not build.")


def _port_and_compile(commands: list[ObservedCommand], settings: dict[str, Any], done: StageResults) -> Stamps | None:
    """Start again for as long as the errors call for further ports."""
    assert done.build
    spec, context, cuda = done.build.spec, done.build.context, commands[0].env.get("CUDA_HOME")
    stack = [spec.plan.torch.path, spec.facts.python.include, *([Path(cuda)] if cuda else ())]
    sources = JitSources.of([each for each in commands if each.source], stack)
    source = sources.as_source(context)
    spec = porting.ported(spec, source, context)
    porting.check_obstacles(spec, context.journal)
    while True:
        done.build = replace(done.build, spec=spec, source=source)
        porting.announce(spec, context.journal, has_project=False)
        with context.journal.stage("build"):
            executed = execute(commands, sources, spec, settings, context)
        done.start = replace(done.start, compilation=executed.compilation)
        if not executed.error:
            return executed.stamps
        spec = porting.after_failure(executed.error, spec, source, context)
        context.journal.start_attempt()
