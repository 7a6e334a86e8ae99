"""One pass over a log of any size, for the first match of each known pattern and for its first error lines."""

import enum
import io
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import IO

from buildkit.base.events import OWN_LINE
from buildkit.report.explain.logfile import pieces
from buildkit.report.explain.signatures import Pattern, table, vocabulary_of

_SHOWN = 400  # characters of a line
_READ = 2000
_MOST = 30  # lines for each pattern of errors
# Each keeps the text's length, so that a place in the folded text is a place in the log.
_FOLDED = {"‘": "'", "’": "'", "`": "'", "“": '"', "”": '"', "：": ":", "İ": "i", "\u00a0": " "}


class Voice(enum.IntEnum):
    """Who reports an error. The earlier here, the nearer to the root it is."""

    TOOL = 0  # a compiler or a linker
    PROGRAM = 1  # Python, pip, the loader
    ASIDE = 2  # a warning that something is missing
    LAST_WORDS = 3


_ERRORS = {
    Voice.TOOL: (
        r"[\d)]\s?(: error\b|: fatal error|: catastrophic error)",
        r"\d ?: ?\w{0,16} ?(错误|錯誤|エラー|오류|ошибка|fehler|erreur|errore|erro:|erro fatal)",
        r"(nvcc fatal|nvcc error|ptxas fatal|ptxas error|nvlink error|nvlink fatal) ",
        r"(cannot find -l|找不到 -l|ld: cannot find |undefined reference to |未定义的引用)",
        r"(cc1plus|gcc|[cg]\+\+|ninja): (fatal )?error(?!.*(exit status|linker command))",
        r"(error lnk|error c\d|command line error d\d|error msb\d)",
        r"^\s*(fatal error|致命错误)",
        r"(cmake error|no rule to make target|createprocess failed)",
    ),
    Voice.PROGRAM: (
        r"(?<=\w)(?<!calledprocess)(error: |exception: )(?!error (compiling objects|building ext))",
        r"^\s*error: (?!subprocess-exited|command '|command errored|legacy-install|metadata-generation|failed building"
        r"|could not build|failed to build)",
        r"(symbol lookup error|error while loading shared|segmentation fault|illegal instruction|fatal: )",
    ),
    Voice.ASIDE: (r"(no module named|undefined symbol|cannot open shared|dll load failed|no such file or dir)",),
    Voice.LAST_WORDS: (
        r"(?<![\w=-])(error|exception|failed|fatal|aborted|killed|denied)(?![\w.=-])",
        r"(错误|失败)",
        r"\w(error|exception)(:|$)",
        r"^\s*(stopiteration|keyboardinterrupt|systemexit)",
    ),
}
_VOICES = {Pattern(source): voice for voice, sources in _ERRORS.items() for source in sources}


@dataclass(frozen=True)
class Hit:
    """A line of a log at which a pattern matched."""

    number: int
    line: str
    groups: dict[str, str]
    whole: str  # more of a long line
    before: str
    after: tuple[str, ...]  # the next lines


@dataclass(frozen=True)
class Findings:
    """What one pass has found."""

    hits: dict[str, Hit]  # by pattern
    errors: list[tuple[Voice, Hit]]  # the likeliest root first


def search(file: IO[bytes]) -> Findings:
    waiting = dict.fromkeys(map(Pattern, table().patterns()), 1)
    waiting |= {pattern: 1 if voice is Voice.LAST_WORDS else _MOST for pattern, voice in _VOICES.items()}
    hits: dict[str, Hit] = {}
    errors: dict[int, tuple[Voice, Hit]] = {}
    lines_before, carried = 0, ""
    for piece in pieces(file):
        text = carried + piece
        text = OWN_LINE.sub("", text) if "buildkit" in text else text  # its notes quote troubles that are not causes
        folded = text
        for odd, plain in _FOLDED.items():
            folded = folded.replace(odd, plain)
        folded = folded.lower()
        vocabulary = vocabulary_of(folded)
        for pattern, wanted in waiting.items():
            for at, match in itertools.islice(pattern.matches(folded, vocabulary), wanted):
                groups = {name: text[slice(*match.span(name))] for name, value in match.groupdict().items() if value}
                hit = _hit(text, at, lines_before, groups)
                hits.setdefault(pattern.source, hit)
                if pattern in _VOICES and (hit.number not in errors or _VOICES[pattern] < errors[hit.number][0]):
                    errors[hit.number] = (_VOICES[pattern], hit)
                waiting[pattern] -= 1
        carried = text[text.find("\n", max(len(text) - 2000, 0)) + 1 :][-2000:]  # a message may straddle two pieces
        lines_before += text.count("\n") - carried.count("\n")
    return Findings(hits, sorted(errors.values(), key=lambda each: (each[0], each[1].number)))


def unwrapped(found: Findings) -> Iterator[Findings]:
    """What each of the first errors gives when the lines after it are joined to it.

    A terminal cuts a long line anywhere, and an editor or a mail program cuts it between words.
    """
    starts = {hit.number for voice, hit in found.errors if voice <= Voice.PROGRAM}
    for _, hit in found.errors[:3]:
        following = itertools.takewhile(
            lambda each: each[1].strip() and each[0] not in starts, enumerate(hit.after, hit.number + 1)
        )
        rest = [line for _, line in following]
        for count, gap in itertools.product(range(1, len(rest) + 1), (" ", "")):
            joined = search(io.BytesIO(gap.join([hit.whole, *map(str.strip, rest[:count])]).encode(errors="replace")))
            hits = {source: replace(each, number=hit.number) for source, each in joined.hits.items()}
            yield Findings(
                hits, [(voice, replace(each, number=hit.number, before=hit.before)) for voice, each in joined.errors]
            )


def _hit(text: str, at: int, lines_before: int, groups: dict[str, str]) -> Hit:
    start, end = text.rfind("\n", 0, at) + 1, text.find("\n", at) + 1 or len(text)

    def around(width: int) -> str:
        return text[max(start, at - width // 2) if end - start > width else start : end][:width].strip()

    after = tuple(text[end : end + _READ].split("\n")[:3])
    number = lines_before + text.count("\n", 0, at) + 1
    return Hit(number, around(_SHOWN), groups, around(_READ), text[max(start - _READ, 0) : start], after)
