"""`advise TARGET`: the choice that `setup` makes, as commands to run by hand."""

from dataclasses import replace

from buildkit.base.context import Context
from buildkit.base.text import command_line
from buildkit.model.options import flag_words
from buildkit.report.advise.choose_torch import Advice, ThisMachine, advise
from buildkit.workflows.setup.choice import choose
from buildkit.workflows.setup.code import Code, needed_recipes
from buildkit.workflows.setup.request import SetupRequest


def advice_for(request: SetupRequest, context: Context) -> Advice:
    """The commands that make the environment, install torch and the dependencies, and build."""
    choice, said = choose(request, context, asks_servers=False, ignores_folder=True), request.said
    made, stack = choice.environment, choice.environment.stack
    exact = replace(
        said, torch=stack.torch, cuda=stack.cuda, cpu=not stack.cuda, python=stack.python, gpus=(), driver=None
    )
    advice = advise(exact, ThisMachine())
    first = [f"python{stack.python} -m venv .venv", ". .venv/bin/activate"]
    if said.system == "win32":
        first = [f"py -{stack.python} -m venv .venv", r".venv\Scripts\activate"]
    flags = [
        *(["--arch", ";".join(made.archs), "--provision"] if made.archs else []),
        *(["--as-of", made.as_of] if made.as_of else []),
    ]
    builds: list[list[object]] = []
    for name, (_, features) in needed_recipes(choice.found, context).items():
        builds.append([name, *(word for each in features for word in flag_words("feature", each))])
    for target, found in zip(request.targets, choice.found, strict=True):
        if isinstance(found, Code) and found.is_checkout and found.requirements_file:
            builds.append(["-r", found.requirements_file])
        if not isinstance(found, Code) or found.projects:
            own = replace(
                request.options,
                python=None,
                arch=None,
                as_of=None,
                editable=isinstance(found, Code) and found.is_checkout,
            )
            builds.append([target, *own.result_flags()])
    last = [command_line(["buildkit", "build", *map(str, each), *flags]) for each in builds]
    return replace(
        advice, commands=(*first, *advice.commands[1:], *last), alternatives={}, reasons=stack.reasons, as_of=made.as_of
    )
