"""The choice of a `setup`: what the code asks for, what the environment has already, and what can be fetched."""

from dataclasses import dataclass, replace

from buildkit.base import files
from buildkit.base.context import Context
from buildkit.base.errors import Notice, Refusal
from buildkit.base.text import dotted, numbers
from buildkit.model.facts import Facts
from buildkit.model.recipe import Recipe
from buildkit.model.stack import Environment, Host, Stack, Wish
from buildkit.model.stored.environment import ENVIRONMENT, ENVIRONMENT_NAME
from buildkit.plan import rules
from buildkit.plan.stack import choose_stack, has_prefix
from buildkit.provide import torch_wheels
from buildkit.provide.toolkits import redistributable
from buildkit.provide.uv import Uv
from buildkit.target.survey import survey
from buildkit.workflows.build.targets import refuse_single_target_flags
from buildkit.workflows.setup import code
from buildkit.workflows.setup.code import Code
from buildkit.workflows.setup.request import SetupRequest, archs_of, host_of, this_machine


@dataclass(frozen=True)
class Choice:
    """The environment that is to be, and the code that is to run in it."""

    environment: Environment
    found: list[Code | Recipe]
    is_ours: bool = True  # whether `setup` makes the folder, as opposed to using one of the user's
    replaces: bool = False  # whether one that it has made is thrown away first


def choose(request: SetupRequest, context: Context, *, asks_servers: bool, ignores_folder: bool = False) -> Choice:
    """Read the targets and choose. With `asks_servers`, what cannot be downloaded from here is ruled out."""
    options, folder = request.options, request.environment
    if len(request.targets) > 1:
        refuse_single_target_flags(options)
    earlier = (
        ENVIRONMENT.read(folder / ENVIRONMENT_NAME)
        if (folder / ENVIRONMENT_NAME).exists() and not ignores_folder
        else None
    )
    facts = this_machine(request, context)
    archs = archs_of(request, facts, earlier)
    host = host_of(request, facts, archs)
    found = [code.read(each, options, facts.python, context) for each in request.targets]
    wish = code.wish_of(found, options, context)
    as_of = options.day if options.as_of else earlier.as_of if earlier else wish.day
    chosen = Environment(
        ENVIRONMENT.version, Stack("", "", "", None), archs, as_of, request.targets, set_aside=request.set_aside
    )
    if earlier and earlier.has_torch:
        if not (why := _against(earlier.stack, wish, host)):
            return Choice(replace(chosen, stack=earlier.stack, has_torch=True, set_aside=earlier.set_aside), found)
        if not options.force:
            message = f"{folder} has Python {earlier.stack.python} and torch {earlier.stack.torch}. {why.message}"
            raise Refusal(why.id, message, "Give --env another folder, or add --force to make this one anew.")
    elif not earlier and files.entries(folder) and not ignores_folder:
        stack, host = _of_users(request, wish, host, context)
        if stack:
            return Choice(replace(chosen, stack=stack, has_torch=True), found, is_ours=False)
    stack = _obtainable(wish, host, facts, context) if asks_servers else choose_stack(wish, host)
    is_users = not earlier and bool(files.entries(folder))
    replaces = bool(earlier and (earlier.has_torch or earlier.stack.python != stack.python))
    return Choice(replace(chosen, stack=stack), found, is_ours=not is_users, replaces=replaces)


def _against(stack: Stack, wish: Wish, host: Host) -> Notice | None:
    """Why a stack that is there already does not serve."""
    if (
        not has_prefix(stack.torch, host.torch)
        or stack.python != (host.python or stack.python)
        or stack.variant != (host.variant or stack.variant)
    ):
        return Notice("environment-differs", "Another is asked for.")
    if host.gpus and not stack.cuda:
        return Notice("cpu-only-torch", "That torch is for the CPU alone.")
    only = frozenset([(stack.torch, stack.variant)])
    try:
        choose_stack(wish, replace(host, torch=stack.torch, python=stack.python, builds=only))
    except Refusal as refused:
        is_unknown = refused.id in ("package-unavailable", "variant-unavailable", "python-unsupported")  # to the tables
        return None if is_unknown else Notice(refused.id, refused.message.partition("\n")[2])
    return None


def _of_users(request: SetupRequest, wish: Wish, host: Host, context: Context) -> tuple[Stack | None, Host]:
    """The stack of an environment that the user has made, if it has a torch, and the host with its Python."""
    folder, fix = request.environment, "Nothing was changed. Give --env a new folder."
    if not ((folder / "pyvenv.cfg").is_file() or (folder / "conda-meta").is_dir()):
        raise Refusal("environment-exists", f"{folder} is not empty, and is no environment.", fix)
    facts = survey(str(folder), context)
    python, torch = dotted(facts.python.version), facts.torch
    if facts.torch_error and (broken := rules.torch_objection(facts)):
        raise Refusal(broken.id, broken.message, fix)
    if host.python not in (None, python):
        raise Refusal("environment-exists", f"{folder} has Python {python}, and `setup` did not make it.", fix)
    if not torch:
        return None, replace(host, python=python)
    stack = Stack(python, torch.release, torch.variant, torch.cuda)
    kept = f"`setup` did not make {folder}, so its Python {python} and torch {torch.version} stay."
    if why := _against(stack, wish, host):
        raise Refusal("environment-exists", f"{kept} {why.message}", fix)
    return replace(
        stack, reasons=(Notice("environment-kept", kept, "To have them chosen, give --env a new folder."),)
    ), host


def _obtainable(wish: Wish, host: Host, facts: Facts, context: Context) -> Stack:
    """Choose again for each server that the choice needs and that does not answer."""
    uv = Uv(facts.python, context)
    own, said = torch_wheels.builds_on_own_indexes(uv), list[Notice]()
    while True:
        try:
            stack = choose_stack(wish, host)
        except Refusal as refused:
            raise Refusal(
                refused.id,
                "\n".join([*(each.message for each in said), refused.message]),
                "\n".join([*(each.fix for each in said), refused.fix]),
            ) from None
        if (stack.torch, stack.variant) not in own and not torch_wheels.is_on_torch_index(stack, uv):
            message = f"torch {stack.torch}+{stack.variant} would suit best, but no index that can be reached has it."
            said.append(
                Notice("torch-index-unreachable", message, f"{torch_wheels.MIRROR} names a mirror of that index.")
            )
            host = replace(host, builds=own)
        elif (
            host.has_cuda_archives
            and _needs_archives(stack, wish, host)
            and not redistributable.is_reachable(stack.cuda or "", context)
        ):
            message = (
                f"torch {stack.torch} would suit best, but its CUDA {stack.cuda} toolkit cannot be fetched from here."
            )
            said.append(
                Notice("toolkit-unavailable", message, f"{redistributable.MIRROR} names a mirror of NVIDIA's archives.")
            )
            host = replace(host, has_cuda_archives=False)
        else:
            return replace(stack, reasons=(*said, *stack.reasons))


def _needs_archives(stack: Stack, wish: Wish, host: Host) -> bool:
    is_fetched = stack.cuda and host.gpus and wish.has_cuda_code and stack.cuda not in host.toolkits
    return bool(is_fetched and (host.system == "win32" or numbers(stack.cuda or "") < (12,)))
