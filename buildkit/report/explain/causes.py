"""Naming the root cause in a log. Unknown is better than wrong."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import IO

from packaging.utils import canonicalize_name

from buildkit.base.text import command_line
from buildkit.model.record import Cause
from buildkit.report.explain import diagnostic, kinds
from buildkit.report.explain.kinds import Verdict
from buildkit.report.explain.refine import GetFacts, refine, toolkit_by_hand
from buildkit.report.explain.search import Findings, Hit, Voice, search, unwrapped
from buildkit.report.explain.signatures import Weight, table
from buildkit.source.recipes import catalogue

Claims = dict[int, tuple[Weight, Verdict, Hit]]  # by line number


@dataclass(frozen=True)
class Explanation:
    """The causes found in a log, the likeliest first."""

    causes: tuple[Cause, ...]
    first_error: str | None  # the first real error, whether or not its cause is known


def explain_log(file: IO[bytes], get_facts: GetFacts, *, target: str | None = None) -> Explanation:
    """Name the causes in a log. In that of buildkit's own build of a `target`, only a sure sign counts."""
    found, known = search(file), table()
    clues = {name: [found.hits[p] for p in patterns if p in found.hits] for name, patterns in known.clues.items()}
    seen = [name for name, hits in clues.items() if hits]
    nvcc = next((hit.groups["nvcc"] for hit in clues["nvcc-version"]), None)
    projects = (canonicalize_name(hit.groups["project"]) for hit in clues["project"])
    name = target or next((each for each in projects if each in catalogue.known({})), "NAME")
    claims = _claims(found, seen)
    if not any(weight is Weight.SIGN for weight, _, _ in claims.values()):
        claims |= next(filter(None, (_signs(each, seen) for each in unwrapped(found))), {})
    real = [next((hit for said, hit in found.errors if said is voice), None) for voice in (Voice.TOOL, Voice.PROGRAM)]
    unexplained = any(hit.number not in claims for hit in real if hit)
    needs_sign = target or (unexplained and not any(weight is Weight.SIGN for weight, _, _ in claims.values()))
    causes: dict[str, Cause] = {}
    for weight, verdict, hit in sorted(claims.values(), key=lambda each: (each[0], each[2].number)):
        if (needs_sign and weight is not Weight.SIGN) or (causes and weight is Weight.CLOSING):
            continue
        id, detail = refine(verdict.id, hit.groups, nvcc, get_facts)
        entry = known.entry(id)
        by_hand = entry.fetches_toolkit and toolkit_by_hand(hit.groups.get("torch"), get_facts)
        fix = (by_hand or verdict.fix or entry.fix).replace(" NAME", f" {command_line([name])}")
        message = f"{entry.message} {verdict.says or detail}".strip()
        causes.setdefault(id, Cause(id, message, fix, hit.line, hit.number))
    errors = [hit for voice, hit in found.errors if voice <= Voice.PROGRAM or not target]
    return Explanation(tuple(causes.values()), errors[0].line if errors else None)


def _claims(found: Findings, clues: Collection[str]) -> Claims:
    claims = _by_signatures(found, clues)
    return claims | _by_kinds(found, clues, claims)


def _signs(found: Findings, clues: Collection[str]) -> Claims:
    return {number: each for number, each in _claims(found, clues).items() if each[0] is Weight.SIGN}


def _by_signatures(found: Findings, clues: Collection[str]) -> Claims:
    claims: Claims = {}
    for entry in table().causes:
        for case, weight in entry.weighted():
            holds = (not case.seen or case.seen in clues) and case.unseen not in clues
            hit = found.hits.get(case.sign)
            if holds and hit and (hit.number not in claims or weight < claims[hit.number][0]):
                claims[hit.number] = (weight, Verdict(entry.id), hit)
    return claims


def _by_kinds(found: Findings, clues: Collection[str], taken: Claims) -> Claims:
    """The verdicts on the error lines for which no signature has a sure sign."""
    claims: Claims = {}
    proven = [number for number, (weight, _, _) in taken.items() if weight is Weight.SIGN]
    for at, (voice, hit) in enumerate(found.errors):
        said = diagnostic.read(hit.whole, hit.before)
        if hit.number in proven or (at and said.kind == "object"):  # after any other error, objects are missing anyway
            continue
        if verdict := kinds.judge(said, clues, is_first=not at and not proven and voice <= Voice.PROGRAM):
            is_beside_the_point = voice > Voice.PROGRAM and found.errors[0][0] is Voice.TOOL
            claims[hit.number] = (Weight.HINT if is_beside_the_point else Weight.SIGN, verdict, hit)
    return claims
