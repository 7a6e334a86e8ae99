"""Keeping tokens and passwords out of what buildkit prints and stores."""

import json
import os
import re
from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import Any
from urllib.parse import quote

_SECRET_WORD = r"(?:TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIALS?|API_?KEY|ACCESS_KEY(?:_ID)?|PRIVATE_KEY)"
_SECRET_NAME = re.compile(rf"{_SECRET_WORD}(?:_KEY|_VALUE)?$|_PAT$", re.IGNORECASE)
# An SSH user is no secret. A password may hold a slash, unless it looks like a port.
_URL_LOGIN = re.compile(
    r"(?<=://)(?!git@)(?:(?<!ssh://)[^/\s'\"]{1,512}|[^/\s'\":]{1,99}:(?!\d+/)[^\s'\"@]{1,512})(?=@)"
)
_KEY = (
    r"(?:token|secret|password|passwd|passphrase|credentials?|api[_-]?key|(?:access|secret|private)[_-]key(?:[_-]id)?)"
)
_VALUE = r"""(?:"(?:[^"\\\n]|\\.)+"|'[^'\n]+'|[^\s'"]+)"""
_TOKEN = r"\b(?:gh[pousr]_|github_pat_|glpat-|hf_(?=[A-Za-z0-9]{30})|pypi-Ag)[\w-]{16,}"
_ADDRESS = re.compile(r"(?<![^\s=])\w[\w+.-]+://\S+")  # but not one in quotes, as a macro's value is
# In each, the one group is what stays in front of the mask.
_FORMS = (
    r"(?i:([?&][\w-]{0,40}(?:token|key|signature|sig|secret|password|credential)=))[^&\s'\"]+",
    r"""(?i:(authorization\\?["']?: *\\?["']?(?:bearer |basic |token )?))[^\s'"\\]+""",
    rf"({_SECRET_WORD}(?:=|:[ \t]*| = ))(?![0-9]{{1,7}}\b|[:=]){_VALUE}",  # HUB_TOKEN=x
    rf"""(?i:({_KEY}\\?["'](?::|[ \t]*=)[ \t]*\\?["']))(?:[^"'\\\n]|\\[^"'\n]|(?<=\w)'(?=\w))+""",  # "password": "x"
    r"""(?i:(password["']:[ \t]*))\d+""",
    rf"(?i:((?:\w-|private_|access_|auth_|api_|^[ \t]*){_KEY}:[ \t]*))(?!error\b|:|\d+:){_VALUE}",  # PRIVATE-TOKEN: x
    rf"""(?i:((?<![\w-])--(?!per-|max-|num-|no-)[\w-]{{0,40}}?{_KEY}(?:=|[ \t]+|["'], ?(?=["']))))(?!-){_VALUE}""",
    rf"(?i:((?:password|passwd|api[_-]?key|client[_-]secret)(?:=| = |: +)))(?!=){_VALUE}",
    rf"(?i:((?:\b|auth_?|access_|private_)token=))(?!=){_VALUE}",
    r"(\bcurl\b.{0,200}? (?:-u|--user) +[^\s:]+:)\S+",
    _TOKEN,
)
_SECRETS = re.compile("|".join(_FORMS), re.MULTILINE)
_HINT = re.compile(r"token|secret|passw|passph|credential|key|sig|authoriz|gh[pousr]_|_pat_|glpat|hf_|pypi-|curl")
_WORDS = ("on", "off", "true", "false", "yes", "no")
_SWITCH = re.compile("|".join([r"\d{0,7}", *_WORDS]), re.IGNORECASE)  # as in QUANT_PER_TOKEN=1
_ORDINARY = re.compile(r"[a-z]{,7}|[A-Z]{,7}|[\d.]{,11}|[\w.+-]{,6}|.{,3}")
MASK = "****"
PASSED = "BUILDKIT_PASS_SECRETS"
# For the whole process, so that no message can miss them for want of a context.
_known_values: list[str] = []


def is_secret(variable: str) -> bool:
    """Whether a variable's name marks it as a token or a password."""
    return bool(_SECRET_NAME.search(variable))


def is_switch(value: str) -> bool:
    """Whether a value only turns something on or off, and so can be no password."""
    return value.lower() in ("", "0", "1", *_WORDS)


def mask(text: str) -> str:
    """Hide URL logins, tokens, and the values of the secret variables."""
    for value in _known_values:
        text = text.replace(value, MASK)
    text = _URL_LOGIN.sub(MASK, text)
    return _SECRETS.sub(_hidden, text) if _HINT.search(text.lower()) else text


def _hidden(found: re.Match[str]) -> str:
    start = found[found.lastindex] if found.lastindex else ""
    first = found[0][len(start)]
    return start + (first + MASK + first if first in "'\"" else MASK)


def hider(variables: Mapping[str, str]) -> Callable[[str], str]:
    """A function that masks the values of variables that nobody knows to be harmless.

    Each is masked beside its name. Alone, only one that could not as well be a short word, a number or a path is.
    """
    shown = [(name, each) for name, value in variables.items() if not _is_plain(value) for each in _spellings(value)]
    shown.sort(key=lambda pair: -len(pair[1]))
    forms = [rf"((?<!\w){re.escape(name)}(?:['\"]: b|\W)\W{{0,5}}?){re.escape(value)}" for name, value in shown]
    forms += [rf"(?<!\w){re.escape(value)}(?!\w)" for _, value in shown if not _ORDINARY.fullmatch(value)]
    pattern = re.compile("|".join(forms))

    def hide(text: str) -> str:
        if not any(value in text for _, value in shown):
            return text
        return pattern.sub(lambda found: (found[found.lastindex] if found.lastindex else "") + MASK, text)

    return hide


def _spellings(value: str) -> set[str]:
    """A value as programs print it: as it is, quoted for Python, JSON or a URL, and line by line."""
    quoted = (repr(value)[1:-1], repr(os.fsencode(value))[2:-1], json.dumps(value)[1:-1], quote(os.fsencode(value), ""))
    return {value, *quoted, *(line for line in value.splitlines() if len(line) > 6)}


def _is_plain(value: str) -> bool:
    """Whether it is a switch or a path, and so no secret."""
    return len(value) < 2 or value.lower() in _WORDS or os.path.exists(value.partition(os.pathsep)[0])


def without_login(url: str) -> str:
    return url.replace(f"{found[0]}@", "", 1) if (found := _URL_LOGIN.search(url)) else url


def remember(env: Mapping[str, str]) -> None:
    """From now on, mask the values of this environment's secret variables."""
    values = {value for name, value in env.items() if is_secret(name) and len(value) >= 8 and not os.path.exists(value)}
    _known_values[:] = sorted({*_known_values, *values}, key=len, reverse=True)


def without_secrets(env: Mapping[str, str]) -> dict[str, str]:
    """The variables for a child that may run someone else's code. Every such child gets its own from here.

    A secret is left out, and an address loses its login and its tokens. BUILDKIT_PASS_SECRETS names the exceptions.
    """
    passed, kept = re.split(r"[\s,;]+", env.get(PASSED, "")), {}
    for name, value in env.items():
        if name in passed:
            kept[name] = value
        elif is_secret(name):
            if _SWITCH.fullmatch(value):
                kept[name] = value
        elif value not in _known_values and not re.fullmatch(_TOKEN, value):
            kept[name] = _ADDRESS.sub(lambda address: mask(without_login(address[0])), value)
    return kept


def masked(value: Any) -> Any:
    """JSON-like data with each string masked."""
    if isinstance(value, dict):
        return {name: MASK if _is_kept_secret(name, item) else masked(item) for name, item in value.items()}
    if isinstance(value, list):
        return [MASK if _follows_flag(before, item) else masked(item) for before, item in pairwise([None, *value])]
    return mask(value) if isinstance(value, str) else value


def _is_kept_secret(name: object, value: object) -> bool:
    return isinstance(value, str) and is_secret(str(name)) and not _SWITCH.fullmatch(value)


def _follows_flag(before: object, word: object) -> bool:
    """Whether it is the value in a list such as ["--token", "x"]."""
    return isinstance(word, str) and bool(re.fullmatch(rf"(?i)--[\w-]*{_KEY}", str(before))) and word[:1] != "-"
