"""From a diagnostic to its cause: by the table of ports, by the history of names, or else by its kind and its owner."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from buildkit.model import libraries
from buildkit.port import history
from buildkit.port import table as ports
from buildkit.port.history import Span
from buildkit.port.table import Language, ObstacleRule, PortRule
from buildkit.report.explain import signatures
from buildkit.report.explain.absent_names import span_of
from buildkit.report.explain.diagnostic import PROJECT, Diagnostic, Rule, table
from buildkit.source import imports

_PORTED = "`buildkit build NAME` ports it in a copy, unless --no-port is given. `buildkit port NAME` prints the patch."


@dataclass(frozen=True)
class Verdict:
    """A cause of failures.toml, with what is particular to this case."""

    id: str
    says: str = ""
    fix: str = ""  # in place of the cause's


def judge(found: Diagnostic, clues: Collection[str], *, is_first: bool) -> Verdict | None:
    """`clues` are those that the log has."""
    known, span = ports.table(), span_of(found)
    ported = (_ported(each, found) for each in known.ports if not each.system or "windows" in clues)
    by_table = (*ported, *(_barred(each, found) for each in known.obstacles if not each.system))
    if verdict := next(filter(None, by_table), None) or _by_history(span, clues) or _fetchable(found):
        return verdict
    rules = (each for each in table().rules if _holds(each, found, span, clues) and (is_first or not each.is_guess))
    rule = next(rules, None)
    if found.kind == "module" and (not rule or rule.id == "dependency-missing") and (verdict := _installable(found)):
        return verdict if rule or is_first else None
    if not rule:
        return None
    return Verdict(rule.id, *(text.replace("{name}", found.name[:300]) for text in (rule.says, rule.fix)))


def _holds(rule: Rule, found: Diagnostic, span: Span | None, clues: Collection[str]) -> bool:
    is_kind = rule.kind == found.kind or (rule.kind == "error" and found.kind == "name")
    is_whose = rule.owner in ("", found.owner) and rule.place in ("", found.place)
    is_worded = re.search(rule.name, found.name) and re.search(rule.text, found.text)
    is_dated = rule.releases in ("", "every" if span else "none")
    return bool(
        is_kind and is_whose and is_worded and is_dated and rule.seen in ("", *clues) and rule.unseen not in clues
    )


def _by_history(span: Span | None, clues: Collection[str]) -> Verdict | None:
    if (
        span
        and span.is_everywhere
        and span.name.startswith("torch.utils.")
        and history.table("torch").is_scope(span.name)
    ):
        return Verdict("submodule-not-imported", f"It is {span.name}.", f"Add `import {span.name}` above that line.")
    if not (span and (notice := span.notice(None))):
        return None
    if notice.id == "torch-too-old-for-source":  # a project that the log names may have a cause of its own for that
        for cause in signatures.table().causes:
            if cause.id in (f"{project}-too-new-for-torch" for project in clues):
                return Verdict(cause.id, notice.message)
    return Verdict(notice.id, notice.message, notice.fix)


def _fetchable(found: Diagnostic) -> Verdict | None:
    """A library that conda-forge has. Projects often carry glm as a submodule."""
    library = next(iter(libraries.missed_in([found.text])), None)
    if not library or re.search("C1083|LNK", found.text):
        return None
    if library.name == "glm":
        return Verdict("submodules-missing", "glm is often one.", f"Clone with --recursive.\n{library.cure}")
    return Verdict("system-dev-library-missing", f"It is {library.name}, for {found.name}.", library.cure)


def _installable(found: Diagnostic) -> Verdict | None:
    """The recipe or the distribution behind a missing import. A name that is not in our tables gets no guess."""
    if "." in (top := found.name):
        return None
    members = re.findall(rf"from {top}\S* import (\w+)", found.before)
    named = [top, *re.findall(rf"\b{top}\.[\w.]+", found.before), *(f"{top}.{each}" for each in members)]
    if known := imports.recipe_for(named, {}).get(top):
        command = " ".join(["buildkit build", known[0].name, *(f"--feature {each}" for each in known[1])])
        warning = f"\nThe {top} on the package index is unrelated." if known[0].impostor else ""
        return Verdict("dependency-missing", f"It is {top}.", f"Build it:  {command}{warning}")
    if (distributions := imports.distributions_for(top)) and top not in ("torchvision", "torchaudio"):
        return Verdict(
            "dependency-missing", f"It is {top}.", f"Install it in this environment:  pip install {distributions[0]}"
        )
    return None


def _ported(rule: PortRule, found: Diagnostic) -> Verdict | None:
    name = found.name
    if found.kind == "header":
        is_ported = any(re.fullmatch(pattern, name) for pattern in rule.headers)
        return Verdict(rule.cause, f"It includes {name}. {rule.says}", _PORTED) if is_ported else None
    if found.kind in ("name", "attribute", "module") and (
        name in rule.names or name == rule.module or re.match(rule.family, name)
    ):
        becomes = rule.names.get(name, "").replace(":", "." if rule.language is Language.PYTHON else ":").rstrip(".")
        becomes = re.sub(r"^\(lambda \w+\. __import__[^)]*\)(?:\.\w+)*\.(\w+\(.*)\)$", r"\1", becomes)  # one call
        is_plain = becomes and becomes != name and not re.search("(?i)buildkit|lambda", becomes)
        return Verdict(
            rule.cause, f"It uses {name}. {rule.says}", _PORTED + (f" By hand, write {becomes}." if is_plain else "")
        )
    if found.kind == "name" and found.place in ("", PROJECT):
        for header in (header for header, pattern in rule.includes.items() if re.fullmatch(pattern, name)):
            by_hand = f"By hand, add `#include <{header}>` to {found.file or 'that file'}."
            return Verdict(rule.cause, f"{name} is declared in <{header}>.", f"{_PORTED} {by_hand}")
    is_shown = rule.sign and found.kind != "reference" and re.search(rule.sign, found.text.replace("'", '"'))
    return Verdict(rule.cause, rule.says, _PORTED) if is_shown else None


def _barred(rule: ObstacleRule, found: Diagnostic) -> Verdict | None:
    if found.kind == "header":
        match = re.fullmatch(rule.header, found.name)
    elif rule.sign:
        match = re.search(rule.sign, found.text.replace("'", '"'))
    elif rule.language is Language.PYTHON:
        match = re.search(rule.find, found.text)
    else:
        match = re.fullmatch(rule.find, found.name) if found.kind == "name" else None
    if not match:
        return None
    what = re.sub(r'^"|[" ].*', "", match[0])
    fix = f"It needs {rule.fits}. For a stack that fits:  buildkit advise {rule.advise}".strip()
    if found.kind == "header" and not rule.advise:  # which a newer torch has
        fix = f"If this environment's torch is that new, the build lacks its include folders: use CppExtension.\n{fix}"
    return Verdict(rule.id, f"{what} {rule.says}.", fix)
