"""`rebuild` and `sync` never replace a build by one with other variables or flags. They restore those, or refuse."""

from dataclasses import replace

from buildkit.base.context import Context
from buildkit.base.errors import Notice, Refusal
from buildkit.base.text import command_line
from buildkit.model.record import PREBUILT_URL
from buildkit.model.stored.provenance import Provenance
from buildkit.model.stored.receipt import Receipt
from buildkit.model.variables import BUILD_CHANGING, COMPILER_VARIABLES, OF_THE_MACHINE
from buildkit.report.records.receipts import value_digest
from buildkit.target.compiler_variables import holding_flags
from buildkit.target.packages import Package
from buildkit.wheels import installed
from buildkit.workflows.build.request import BuildRequest


def with_earlier_settings(request: BuildRequest, package: Package, receipt: Receipt, context: Context) -> BuildRequest:
    """The request with the variables of the installed build, or with its refusal. A manifest's own come first."""
    env = context.env
    stated = request.variables.keys() | receipt.extension.variables.keys()  # now, or when it was last synced
    earlier = {name: value for name, value in receipt.variables.items() if name not in {*stated, *OF_THE_MACHINE}}
    private = [name for name in receipt.private_variables if name not in {*stated, *OF_THE_MACHINE}]
    problems = [
        f"{name} is {env[name]!r} now, and was {was!r}." for name, was in earlier.items() if env.get(name, was) != was
    ]
    for name in private:
        then, now = receipt.private_digests.get(name, ""), value_digest(env.get(name, ""), context.home)
        if name not in env:
            problems.append(f"{name} was set, and its value is not kept. Set it as it was.")
        elif then.partition("-")[0] == now.partition("-")[0] and then != now:
            problems.append(f"{name} has another value now.")
    if provenance := installed.provenance_of(package):
        known = {*stated, *earlier, *private, *OF_THE_MACHINE}
        problems += (f"{name} is set now, and was not." for name in _decisive(provenance, context) if name not in known)
    if not receipt.synced:
        flags = (each for each in receipt.extension.setup_flags if each not in request.options.setup_flags)
        problems += (f"It was given --setup-flag={each}, which is not under `setup_flags`." for each in flags)
    if problems:
        message = "\n".join([f"{package.name} would be replaced by a build with other settings.", *problems])
        anew = command_line(["buildkit", "build", request.target, *request.options.result_flags()])
        fix = f"Nothing was changed. Make them as they were, or build it with the new ones:  {anew}"
        return replace(request, refusal=Refusal("variable-not-restored", message, fix))
    if unset := [name for name in earlier if name not in env]:
        restored = " ".join(f"{name}={command_line([earlier[name]])}" for name in unset)
        context.journal.emit(
            Notice(
                "variable-restored", f"{package.name} was built with {', '.join(unset)} set, and is again: {restored}"
            )
        )
    return replace(request, variables=earlier | request.variables)


def _decisive(provenance: Provenance, context: Context) -> list[str]:
    """The variables that are set now, and that would change that build's result."""
    names = BUILD_CHANGING if PREBUILT_URL in provenance.inputs else (*COMPILER_VARIABLES, *provenance.reads)
    with_flags = holding_flags(context.env) if provenance.inputs.get("mode") != "python" else []
    return sorted(
        {*with_flags, *(name for name in names if name in context.env and f"${name}" not in provenance.inputs)}
    )
