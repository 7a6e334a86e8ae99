"""A record in words, shared by the terminal and every report format."""

from collections.abc import Sequence

from buildkit.base.text import duration, size
from buildkit.model.facts import Facts
from buildkit.model.plan import Plan
from buildkit.model.porting import Port
from buildkit.model.record import Record, Status
from buildkit.model.stack import Stack


def headline(record: Record) -> str:
    """A build's outcome in one sentence."""
    plan = record.plan
    if record.environment and record.status is Status.SUCCEEDED:
        return f"An environment for {record.name} was made: {describe_stack(record.environment.stack)}."
    if record.status in (Status.FAILED, Status.INTERRUPTED) or not plan:
        return f"The build of {record.name} {'was interrupted' if record.status is Status.INTERRUPTED else 'failed'}."
    why = f": {plan.reasons[0].message}" if plan.reasons else "."
    if record.status is Status.PLANNED and record.prebuilt:
        return f"{record.name} would be taken from its maintainers' wheel, if that loads and has the architectures{why}"
    if record.status is Status.PLANNED and record.is_wheel_file:
        return f"{record.name} would be installed from its wheel, which fits, if that loads."
    if record.status is Status.PLANNED and record.is_without_toolchain:
        return f"{record.name} would be taken from the cache, built {plan.mode.label}, if that loads."
    if record.status is Status.PLANNED:
        return f"{record.name} would be built {plan.mode.label}{why}"
    if record.run_command:
        return f"{record.name} was compiled at run time in {duration(record.seconds)}."
    if record.unchanged:
        return f"{record.name} is up to date, built {plan.mode.label}{why}"
    if plan.reasons:
        return f"{record.name} was built {plan.mode.label}{why}"
    how = f"taken from the cache, built {plan.mode.label}," if record.cached else f"built {plan.mode.label},"
    how = f"taken from its maintainers' wheel, built {plan.mode.label}," if record.prebuilt else how
    how = f"taken from its wheel, built {plan.mode.label}," if record.is_wheel_file else how
    ending = (
        f"verified and installed{' in place' if record.options.editable else ''}"
        if record.installed
        else "and verified"
    )
    return f"{record.name} was {how} {ending} in {duration(record.seconds)}."


def describe_stack(stack: Stack) -> str:
    """A chosen stack in a few words."""
    return f"Python {stack.python}, torch {stack.torch} for {f'CUDA {stack.cuda}' if stack.cuda else 'the CPU'}"


def describe_environment(facts: Facts) -> str:
    """The target in a few words."""
    torch = f"torch {facts.torch.version}" if facts.torch else "no torch"
    return f"{facts.python.prefix} (Python {facts.python.version}, {torch})"


def describe_plan(record: Record) -> list[tuple[str, str]]:
    """The environment and the decision, a row each."""
    facts, plan, rows = record.facts, record.plan, []
    if record.prebuilt:
        rows.append(("prebuilt", ", sha256 ".join(filter(None, (record.prebuilt.url, record.prebuilt.sha256)))))
    elif record.source:
        rows += [("source", str(record.source)), ("git", str(record.clone or ""))]
    elif record.recipe:
        place = record.recipe.source
        named = record.options.source or place.git or place.archive or place.path
        rows.append(("source", named or f"{place.sdist} (sdist)"))
    if plan and plan.ref:
        rows.append(("revision", f"{plan.ref} ({plan.ref_reason})"))
    if plan and plan.revision and not plan.ref_reason.startswith(plan.revision):
        rows.append(("nearest to", plan.revision))
    if facts:
        python, torch = facts.python, facts.torch
        rows.append(("Python", f"{python.version}, {python.platform}, {python.executable}"))
        if torch:
            kind = f"HIP {torch.hip}" if torch.hip else f"CUDA {torch.cuda}" if torch.cuda else "CPU only"
            abi = {True: ", C++11 ABI", False: ", pre-C++11 ABI", None: ""}[torch.cxx11_abi]
            rows.append(("torch", f"{torch.version}, {kind}{abi}"))
        used = plan.toolkit if plan else None
        if used and not used.home.name:
            rows.append(("toolkit", f"CUDA {used.version}, {used.origin}"))
        for each in facts.toolkits:
            title = "toolkit" if used and each.nvcc == used.nvcc else "toolkit, not used"
            rows.append((title, f"nvcc {each.version}, {each.home} (found by: {each.origin})"))
        gpus = ", ".join(f"{gpu.name} ({gpu.capability}{', hidden' if not gpu.visible else ''})" for gpu in facts.gpus)
        rows.append(("GPUs", (gpus or "none") + (f"; driver {facts.driver}" if facts.driver else "")))
    if plan and facts:
        gcc = plan.provision.gcc if plan.provision else ()
        fetched = f"gcc {gcc[0]} to {gcc[1]}, to be provisioned" if gcc else ""
        room = f"{facts.machine.cores} cores, {size(facts.machine.memory)} free"
        rows += [
            ("compiler", f"{plan.compiler}, {plan.compiler.cxx}" if plan.compiler else fetched),
            ("architectures", f"{' '.join(plan.archs)} (from {plan.arch_origin})" if plan.archs else ""),
            (
                "jobs",
                f"{plan.jobs} ({room}){', accelerated' if plan.accel else ''}" if plan.compiler or fetched else "",
            ),
            ("features", ", ".join(plan.features)),
            *(("left out", line) for line in describe_left_out(plan)),
            ("flags", " ".join([*(f"{name}={value}" for name, value in plan.env.items()), *plan.flags])),
            ("must import", ", ".join((*plan.imports, *plan.modules))),
            ("build tools", ", ".join(record.tools)),
        ]
    return [row for row in rows if row[1]]


def describe_left_out(plan: Plan) -> list[str]:
    """What `--feature all` left out, a line for each reason."""
    reasons = dict.fromkeys(plan.left_out.values())
    return [f"{', '.join(name for name in plan.left_out if plan.left_out[name] == why)}: {why}" for why in reasons]


def describe_ports(ports: Sequence[Port]) -> list[str]:
    """Each port with its first places, a line each."""
    lines = []
    for port in ports:
        more = f" and {len(port.places) - 3} more" if len(port.places) > 3 else ""
        lines.append(f"{port.id}: {port.message} ({', '.join(port.places[:3])}{more})")
    return lines
