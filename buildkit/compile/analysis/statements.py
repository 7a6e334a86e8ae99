"""Preprocessed C++ cut into its statements at namespace scope, each with every name that it may declare.

This only ever errs towards more names: text that it cannot follow is one statement that declares each of its words.
"""

from __future__ import annotations

import enum
import re
from dataclasses import dataclass
from functools import cached_property, lru_cache

WORD = re.compile(r"[^\W\d][\w$]*")
LITERAL = r"""R"(?P<fence>[^\s(]*)\((?s:.*?)\)(?P=fence)"|"(?:[^"\\\n]|\\.)*"|(?<![0-9a-fA-F])'(?:[^'\\\n]|\\.)+[']"""
_MARK = re.compile(rf"[{{}}();]|\n#[^\n]*|{LITERAL}")
_ATTRIBUTE = re.compile(
    r"\[\[.*?\]\]|\b(?:__attribute__|__attribute|alignas|__asm__|asm|__declspec) ?\(\)|\b__extension__\b"
)
_NAMESPACE = re.compile(r'(inline )?namespace ?([\w: ]*)|extern ?"C(?:\+\+)?"')
_DECLARATOR = re.compile(r"(?<![\w:~])(?<!:: )([^\W\d]\w*)(?: final)? ?(?=[(;,\[{=]|:(?!:))")
_BRACKETED = re.compile(r"\( ?[*&]? ?(\w+) ?\) ?[(\[]")
_TYPE = re.compile(r"\b(?:class|struct|union|enum)(?: class| struct)? (\w+)(?: final)? ?(?:\{|:(?!:))")
_PARAMETER_NAME = re.compile(r"(?:(?<=[&*>])|(?<=\w )(?<!const )) ?\w+ ?(?=,)")
_QUALIFIED = re.compile(r"(?:(\w+) ?:: ?)?\b([^\W\d]\w*)\b(?! ?::)")
_INLINE = ("__cxx11", "_V2", "__1", "inline")  # the standard libraries' own
KEYWORDS = frozenset(
    WORD.findall(
        "alignof auto bool char class const constexpr decltype double enum explicit extern final float friend inline "
        "int long mutable namespace noexcept operator override requires short signed sizeof static static_assert "
        "struct template throw typedef typename union unsigned using void volatile"
    )
)


class Kind(enum.Enum):
    """How a statement can act on other code."""

    NAMED = enum.auto()  # through a use of its name
    FUNCTION = enum.auto()  # as one overload of its name
    OPERATOR = enum.auto()  # with no name
    SPECIALISATION = enum.auto()  # on every use of its template
    USING_NAMESPACE = enum.auto()
    REDECLARATION = enum.auto()  # `class X;` and `using a::X;`, which add nothing where X is known


@dataclass(frozen=True, eq=False)
class Statement:
    """A declaration or definition. There is one object for each text in each namespace, so comparing costs nothing."""

    namespace: tuple[str, ...]
    text: str
    outline: str  # the text without the insides of its brackets

    @cached_property
    def words(self) -> frozenset[str]:
        return frozenset(WORD.findall(self.text))

    @cached_property
    def _head(self) -> str:
        """The outline without attributes and template arguments, of which `<>` is left."""
        head, count = _ATTRIBUTE.sub("", self.outline).replace("->", " "), 1
        while count:
            head, count = re.subn(r" ?<[^<>]*>", "\0", head)
        return " ".join(head.replace("\0", "<> ").split())

    @cached_property
    def kind(self) -> Kind:
        head = self._head
        if head.startswith("using namespace"):
            return Kind.USING_NAMESPACE
        if re.search(r"\btemplate ?< ?>", self.outline) or re.search(
            r"^template.*\b(class|struct) [\w:]+<> ?(\{|;|:(?!:)|final)", head
        ):
            return Kind.SPECIALISATION
        if re.search(r"(?<!::)(?<!:: )\boperator\b", self.outline) or re.match(r"using .*operator", head):
            return Kind.OPERATOR
        if re.fullmatch(r"(template<> )?(class|struct|union|enum class) \w+( ?:[\w :]+)? ?;|using [\w: ]+;", head):
            return Kind.REDECLARATION
        return Kind.FUNCTION if "(" in head.partition("=")[0] and not head.startswith("typedef") else Kind.NAMED

    @cached_property
    def names(self) -> frozenset[str]:
        head = self._head
        if not head:
            return self.words
        if re.match(r"(extern )?template (?!<)|static_assert", head):  # an instantiation declares nothing
            return frozenset()
        if self.kind is Kind.SPECIALISATION:
            return (
                frozenset(re.findall(r"(\w+)(?:<> ?[({;:=f]| ?\()", re.split(r"(?<!:):(?!:)", head)[0] + ";"))
                - KEYWORDS
            )
        if head.startswith("using") and "=" not in head:
            return frozenset(re.findall(r"(\w+) ?[;,]", head))
        head = re.sub(r"=[^,;]*|(?<=[\w)}]) ?:(?!:)[^{;]*", "=", head)  # initialisers and base classes only use names
        found = _DECLARATOR.findall(head) + _BRACKETED.findall(self.text.partition("{")[0])
        if re.search(r"\benum\b(?! class| struct)|\bunion ?\{\} ?;?$", head) and "{" in head:
            found += WORD.findall(self.text.partition("{")[2])
        return frozenset(found) - KEYWORDS

    @cached_property
    def is_alias(self) -> bool:
        """Whether it gives a type another name."""
        return bool(re.match(r"typedef |(template<> )?using \w+ ?=", self._head))

    @cached_property
    def defined_types(self) -> frozenset[str]:
        return frozenset(_TYPE.findall(self._head))

    @cached_property
    def bases(self) -> frozenset[str]:
        """The last word of each class that it derives from."""
        listed = re.search(r"\b(?:class|struct) \w+(?: final)? ?:(?!:)([^{]*)", self._head)
        return frozenset(re.findall(r"(\w+)(?:<>)? ?(?:,|$)", listed[1].strip())) if listed else frozenset()

    @cached_property
    def offers(self) -> frozenset[str]:
        """The words through which using it can give a value of another type: not a function's body, unless it must."""
        signature = self.text.partition("{")[0]
        is_stated = self.kind in (Kind.FUNCTION, Kind.OPERATOR) and not re.search(r"\b(auto|template)\b", signature)
        return frozenset(WORD.findall(signature)) if is_stated else self.words

    @cached_property
    def needed_types(self) -> frozenset[tuple[str, str]]:
        """Each qualifier and name that any use of it must supply a type for, or that it is another name of."""
        text = self.text.partition("{")[0]
        if self.kind is Kind.SPECIALISATION:
            listed = re.split(r"(?<!:):(?!:)|(?<!=)=(?!=)", text)[0]
            found = re.search(rf"(?:(\w+) ?(?:<[^<>]*>)? ?:: ?)?\b(?:{'|'.join(self.names)}) ?(?=[<(])([^(]*)", listed)
            listed = f"{found[1] or ''} {found[2]}" if found else ""
        elif alias := re.fullmatch(r"(?:template ?<[^=]*> ?)?using \w+ ?=([^()]*);", text):
            listed = alias[1]
        else:
            name = "|".join([r"operator ?(?:\(\)|[^(]+)", *self.names])
            found = re.search(rf"\b(?:{name}) ?\(([^=()]*)([=)])", text)  # up to the first parameter with a default
            listed = (found[1].rpartition(",")[0] if found[2] == "=" else found[1]) if found else ""
            listed = _PARAMETER_NAME.sub("", listed + ",")
        if "||" not in listed:
            listed = re.sub(r"(?:std::)?enable_if_t< ?(?:std::)?is_base_of_v< ?([\w:]+),", r"\1 enable_if", listed)
        listed = re.split(r"enable_if|void_t|decltype|conditional|requires|!", listed)[0]  # which may mean the opposite
        parameters = set(re.findall(r"(?:typename|class)[ .]+(\w+) ?[,>=]", text))
        needed = {*_QUALIFIED.findall(listed), *(("", scope) for scope in re.findall(r"(\w+) ?::", listed))}
        return frozenset(each for each in needed if each[1] not in parameters)


_KNOWN: dict[tuple[tuple[str, ...], str, str], Statement] = {}


def _statement(namespace: tuple[str, ...], text: str, outline: str) -> Statement:
    return _KNOWN.setdefault((namespace, text, outline), Statement(namespace, text, outline))


@lru_cache(maxsize=1 << 14)
def statements(text: str) -> tuple[Statement, ...]:
    """The statements of one file's preprocessed text. Pragmas between them are left out."""
    found: list[Statement] = []
    scopes: list[tuple[str, ...]] = [()]
    start, depth, outline, outlined = 0, 0, "", 0
    for mark in _MARK.finditer(text):
        token, end = mark[0], mark.end()
        if depth:
            depth += (token in "({") - (token in ")}")
            if depth:
                continue
            outline, outlined = outline + token, end
            if token == ")":
                continue
        elif token[0] == "\n":
            outline, outlined = outline + text[outlined : mark.start()], end
            start = start if outline.strip() else end
            continue
        elif token in "({":
            outline, outlined = outline + text[outlined:end], end
            opened = (
                _NAMESPACE.fullmatch(" ".join(_ATTRIBUTE.sub("", _squeezed(outline[:-1])).split()))
                if token == "{"
                else None
            )
            if not opened:
                depth = 1
                continue
            names = tuple(name for name in re.findall(r"\w+", opened[2] or "") if name not in _INLINE)
            if opened[1] and names:  # another file may open it again without saying `inline`
                found.append(_statement(scopes[-1], *[f"using namespace {names[-1]};"] * 2))
            if "(" in outline:  # its attributes, as a statement that declares nothing
                found.append(_statement(scopes[-1], f"static_assert {_squeezed(text[start:end])}", "static_assert;"))
            scopes.append(scopes[-1] + (() if opened[1] else names))
            outline = ""
        elif token == ";":
            outline += text[outlined:end]
        elif token == "}" and len(scopes) > 1 and not (outline + text[outlined : mark.start()]).strip():
            scopes.pop()
        elif token in ")}":
            return _opaque(text)
        else:
            continue
        if outline.strip(" \n;"):
            found.append(_statement(scopes[-1], _squeezed(text[start:end]), _squeezed(outline)))
        start, outline, outlined = end, "", end
    return _opaque(text) if depth or len(scopes) > 1 or text[start:].strip() else tuple(found)


def _squeezed(text: str) -> str:
    return " ".join(text.split())


def _opaque(text: str) -> tuple[Statement, ...]:
    return (_statement((), _squeezed(text), ""),)
