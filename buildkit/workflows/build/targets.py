"""From the targets that the user gave to one request for each project, in an order in which they can be built."""

import itertools
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from packaging.utils import canonicalize_name

from buildkit.base.context import Context
from buildkit.base.errors import BuildkitError, InputError, Interrupted, SourceError
from buildkit.base.secrets import mask
from buildkit.model.options import Options
from buildkit.source import wheel_metadata
from buildkit.source.recipes import lookup
from buildkit.source.recipes.projects import projects_of
from buildkit.source.targets import Target, parse_target
from buildkit.target.packages import name_in
from buildkit.workflows.build.request import BuildRequest


def requests_for(targets: Sequence[str], options: Options, context: Context) -> list[BuildRequest]:
    """The requests for the targets of one command."""
    if len(targets) > 1:
        refuse_single_target_flags(options)
        targets = lookup.in_dependency_order(targets, context.env)
    return in_order(expanded([BuildRequest(target, options) for target in targets], context), context)


def refuse_single_target_flags(options: Options) -> None:
    if options.source or options.ref or options.features:
        fix = "Build them one at a time, or list them in a buildkit.toml for `buildkit sync`."
        raise InputError("bad-arguments", "--source, --ref and --feature apply to one target.", fix)


def expanded(requests: Sequence[BuildRequest], context: Context, *, strictly: bool = False) -> list[BuildRequest]:
    """A request for each project in these targets. A bad target fails when it is built, or `strictly` now."""
    found: dict[object, BuildRequest] = {}
    for each in (project for request in requests for project in _projects(request, context)):
        error = each.found.error if each.found else None
        if error and strictly:
            raise error
        if isinstance(error, Interrupted):
            return [each]
        first = found.setdefault(
            key := each.found.identity if each.found and each.found.identity else each.target, each
        )
        extras = tuple(dict.fromkeys(first.options.extras + each.options.extras))
        editable = first.options.editable or each.options.editable
        found[key] = replace(first, options=replace(first.options, extras=extras, editable=editable))
    named = [each for each in found.values() if each.found and each.found.name]
    for one, other in (pair for pair in itertools.combinations(named, 2) if name_of(pair[0]) == name_of(pair[1])):
        message = mask(
            f"{one.target} and {other.target} are both named {name_of(one)}, so one would replace the other."
        )
        raise SourceError("source-ambiguous", message, "Leave one out.")
    return list(found.values())


def _projects(request: BuildRequest, context: Context) -> list[BuildRequest]:
    if request.found:
        return [request]
    try:
        target, recipe = parse_target(request.target), lookup.named_recipe(request.target, context.env)
    except BuildkitError:  # it is raised again by the build, which leaves a record
        return [request]
    options = replace(request.options, extras=request.options.extras + target.extras)
    if recipe or target.is_wheel:
        return [replace(request, target=target.place, options=replace(options, ref=options.ref or target.release))]
    *others, last = projects_of(target, options, replace(context, offline=options.offline))
    without_extras = [
        replace(request, target=each.target, options=replace(options, extras=()), found=each) for each in others
    ]
    return [*without_extras, replace(request, target=last.target, options=options, found=last)]


def in_order(requests: Sequence[BuildRequest], context: Context) -> list[BuildRequest]:
    """Each request after those that its project requires or imports, and told which of them it cannot do without."""
    if len(requests) < 2:
        return list(requests)
    numbers = range(len(requests))
    stated = [_required(each, context) for each in requests]
    required = [{at for at in numbers if name_of(requests[at]) in names} for names in stated]
    imported = [{at for at in numbers if _imports(each, requests[at])} for each in requests]
    after = {at: sorted(required[at] | {n for n in imported[at] if at not in required[n]}) for at in numbers}
    order, ordered = lookup.after_their_needs(after), []
    for at in order:
        is_stated = requests[at].found or _is_wheel(requests[at])  # a recipe's `after` is only an order
        earlier = {n: name_of(requests[n]) for n in order[: order.index(at)] if n in after[at] and is_stated}
        needs = tuple(name for n, name in earlier.items() if n in required[at])
        ordered.append(replace(requests[at], needs=needs, after=tuple(earlier.values())))
    return ordered


def _required(request: BuildRequest, context: Context) -> frozenset[str]:
    if request.found:
        return request.found.requires
    with suppress(BuildkitError, OSError, *wheel_metadata.DAMAGE):  # the build raises it again, and leaves a record
        if _is_wheel(request) and (path := Target(request.target).path):
            return frozenset(map(name_in, wheel_metadata.requires(path)))
        if recipe := lookup.named_recipe(request.target, context.env):
            return frozenset(map(canonicalize_name, recipe.after + recipe.needs))
    return frozenset()


def _is_wheel(request: BuildRequest) -> bool:
    return not request.found and Target(request.target).is_wheel


def _imports(request: BuildRequest, other: BuildRequest) -> bool:
    provided = {name_of(other), *(other.found.provides if other.found else ())}
    return bool(request.found and request.found.imports & provided)


def name_of(request: BuildRequest) -> str:
    """The project's canonical name, as far as it is known before the build."""
    is_named = _is_wheel(request) or (request.found and request.found.name)
    return canonicalize_name(request.label if is_named else request.target)
