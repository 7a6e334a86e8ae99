"""Whether a project's code could notice that some statements of the stack's headers are absent.

It follows C++'s name lookup loosely, by the last part of each namespace's name, and takes every doubt for a yes.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

from buildkit.compile.analysis.statements import KEYWORDS, LITERAL, WORD, Kind, Statement, statements

# After a bracket, an arrow may lead to a function's return type, and `i-->n` is a comparison.
_MEMBER = re.compile(r"(?:(?<![.\d])\.|(?<!\) )(?<![-)])->(?! )|(?<=\))->(?=\w+\())(?:template )?[^\W\d]\w*(?!\w| ?::)")
_DELETES = re.compile(r"(?<!operator )\bdelete\b(?! ?;)")
_USE = re.compile(r"(?=(?:(\w+) ?:: ?(?:template )?|(?<!::)(?<!:: )|(:: ?))([^\W\d]\w*))(?<!\w)")
_OPENS = re.compile(r"\busing namespace ?[\w: ]*?(\w+) ?;|\bnamespace ([\w: ]+)\{")
_ALIAS = re.compile(r"\bnamespace (\w+) ?=[\w: ]*?(\w+) ?;")
# Code that asks whether an expression compiles can notice any absent overload.
_DETECTS = re.compile(
    r"\b(declval|requires|concept|void_t)\b|-> ?decltype|\btemplate ?<[^;{}]*\b(decltype|sizeof|noexcept) ?\("
    r"|is_\w*(constructible|convertible|invocable|assignable|swappable|base_of)"
)
_GLOBAL = ""


class Code:
    """A stretch of the project's preprocessed code, from its start."""

    def __init__(self, text: str) -> None:
        self.statements = statements(text)
        self.bare = " ".join(re.sub(LITERAL, '""', text).split())
        self.words = frozenset(WORD.findall(self.bare)) - KEYWORDS
        self.declared = frozenset(name for each in self.statements for name in each.names)
        self.detects = bool(_DETECTS.search(self.bare))
        self.deletes = bool(_DELETES.search(self.bare))  # which skips the destructor of a class with no body
        self.qualifiers: dict[str, set[str | None]] = defaultdict(set)  # for each name; None where it stands alone
        for qualifier, root, name in set(_USE.findall(_MEMBER.sub(" ", self.bare))):
            self.qualifiers[name].add(qualifier or (_GLOBAL if root else None))


class Reach:
    """What `code` can get at among the `known` statements, and would among the `absent` ones."""

    def __init__(self, code: Code, known: list[Statement], absent: list[Statement]) -> None:
        self._code, self._known, self._absent = code, known, absent
        self._declaring: dict[str, list[Statement]] = defaultdict(list)
        self._defining: dict[str, list[Statement]] = defaultdict(list)  # classes and enumerations
        self._aliases: dict[str, list[Statement]] = defaultdict(list)
        self._known_set = set(known)
        self._leads: dict[str, set[str]] = defaultdict(set)  # from a namespace to those that lookup goes on in
        for group in (known, absent):
            for each in group:
                for name in each.names if group is known else ():
                    self._declaring[name].append(each)
                for name in each.defined_types:
                    self._defining[name].append(each)
                for name in each.names if each.is_alias else ():
                    self._aliases[name].append(each)
                if each.kind is Kind.USING_NAMESPACE:
                    self._leads[_last(each.namespace)].update(each.names)
                elif each.text.startswith("namespace") and (alias := _ALIAS.match(each.text)):
                    self._leads[alias[1]].add(alias[2])
        self._namespaces = {name for each in {each.namespace for each in (*known, *absent)} for name in each}
        for alias, target in _ALIAS.findall(code.bare):
            self._leads[alias].add(target)
        entered = {name for _, names in _OPENS.findall(code.bare) for name in WORD.findall(names)}
        for name in (_GLOBAL, *entered):  # which of them holds a `using namespace` is not followed
            self._leads[name] |= {used for used, _ in _OPENS.findall(code.bare) if used}
        self._open = self._onward({_GLOBAL, *entered})

    @cached_property
    def _in_sight(self) -> set[str]:
        """The namespaces that the code names or has open, and those that they lead on to."""
        return self._onward(self._open | self._code.words)

    def first_noticed(self) -> Statement | None:
        """The first absent statement that might change what the code means."""
        return next(filter(self._is_noticed, self._absent), None)

    def _is_noticed(self, each: Statement) -> bool:
        code, kind = self._code, each.kind
        if not each.outline:  # it could not be read
            return True
        if kind is Kind.SPECIALISATION and each.namespace == ("std",) and each.names == {"hash"}:
            # It has no general form, so a use that does not name it, as by a container, fails to compile.
            return (code.detects or "hash" in code.words) and self._can_supply(each)
        if kind is Kind.SPECIALISATION:
            return not each.names or (
                any(self._is_in_use(each, name) for name in each.names) and self._can_supply(each)
            )
        if kind is Kind.OPERATOR:
            is_found = _last(each.namespace) in self._open or each.namespace in self._associated
            return is_found and self._can_supply(each, converting=code.detects)
        if kind is Kind.USING_NAMESPACE:
            return self._uses_through(each)
        incomplete = {name for name in each.defined_types if self._is_declared(each, name)}
        if incomplete & self._converted_to or incomplete & self._aliased:
            return True
        if incomplete & self._obtainable and (code.deletes or self._has_base_in_use(each)):
            return True
        used = [name for name in each.names if name in code.qualifiers and self._finds(each, name)]
        if kind is Kind.REDECLARATION:
            return not all(self._is_known_there(each, name) for name in used)
        if kind is Kind.FUNCTION and used:  # against an overload of the project's, even a conversion may win
            return self._can_supply(each, converting=code.detects or not code.declared.isdisjoint(used))
        return bool(used)

    def _finds(self, each: Statement, name: str) -> bool:
        """Whether some use of the name in the code looks in this statement's namespace."""
        home, qualifiers = _last(each.namespace), self._code.qualifiers[name]
        is_callable = each.kind is not Kind.NAMED and not each.text.startswith(("class", "struct"))
        if None in qualifiers and is_callable and each.namespace in self._associated:
            return True
        is_led_to = any(home in self._leads.get(start, ()) for start in self._in_sight)
        if len(each.namespace) > 1 and each.namespace[-2] not in self._in_sight and not is_led_to:
            return False  # glm::detail is not torch::nn::functional::detail
        # Before `::name` may stand any word, as in `return ::name`.
        known = self._namespaces | self._leads.keys()
        starts = {each if each in known else _GLOBAL for each in qualifiers if each is not None}
        return (None in qualifiers and home in self._open) or home in self._onward(starts)

    def _is_known_there(self, each: Statement, name: str) -> bool:
        """Whether `class X;` or `using a::X;` only repeats what lookup finds there anyway."""
        home, others = _last(each.namespace), self._declaring.get(name, ())
        if here := [other for other in others if other.namespace == each.namespace]:
            return all(other.kind is not Kind.FUNCTION for other in here)
        source = re.search(rf"(\w+) ?:: ?{name} ?;", each.text)
        found = {_last(other.namespace) for other in others} & self._onward({home})
        return bool(source and found and found <= self._onward({source[1]}))

    def _uses_through(self, directive: Statement) -> bool:
        """Whether the code may find a known name only by this `using namespace`."""
        offered = (each for each in self._known if _last(each.namespace) in directive.names)
        return any(
            name in self._code.qualifiers and self._finds(directive, name) for each in offered for name in each.names
        )

    def _is_in_use(self, specialisation: Statement, name: str) -> bool:
        """Whether the template that it specialises is known, and can be got at."""
        is_qualified = re.search(rf":: ?{name}\b", specialisation.outline)
        return name in self._obtainable and bool(is_qualified or self._is_declared(specialisation, name))

    def _is_declared(self, absent: Statement, name: str) -> bool:
        """Whether a known statement declares the name in the same namespace."""
        return any(each.namespace == absent.namespace for each in self._declaring.get(name, ()))

    @cached_property
    def _converted_to(self) -> set[str]:
        """The types that the code's arguments may be converted to, which fails quietly for a class with no body."""
        if self._code.detects:
            return self._obtainable
        functions = (each for name in self._code.qualifiers for each in self._declaring.get(name, ()))
        found = {name for each in functions if each.kind is Kind.FUNCTION for _, name in each.needed_types}
        return found.union(*(alias.words for name in found for alias in self._aliases.get(name, ())))

    @cached_property
    def _aliased(self) -> set[str]:
        """The types that the code names by another name, as it does basic_ostream by std::ostream."""
        used = self._code.qualifiers.keys() & self._aliases.keys()
        waiting = [alias for name in used for alias in self._aliases[name] if self._finds(alias, name)]
        found: set[str] = set()
        while waiting:
            fresh = waiting.pop().words - found
            found |= fresh
            waiting += [alias for name in fresh for alias in self._aliases.get(name, ())]
        return found

    def _has_base_in_use(self, derived: Statement, depth: int = 0) -> bool:
        """Whether the code has a use for a pointer to one of its bases, to which only a class with a body converts."""
        if any(map(self._may_name_class, derived.bases)) or derived.bases & (self._aliased | self._converted_to):
            return True
        bases = (each for name in derived.bases for each in self._bases_named(name, derived))
        return depth < 8 and any(self._has_base_in_use(base, depth + 1) for base in bases)

    def _bases_named(self, name: str, derived: Statement) -> list[Statement]:
        """The classes that a base's name may mean. One beside the derived class hides those of unrelated namespaces."""
        found, home = self._defining.get(name, []), derived.namespace
        if re.search(rf":: ?{name}\b", derived.outline) or all(each.namespace != home for each in found):
            return found
        return [each for each in found if each.namespace == home[: len(each.namespace)]]

    def _may_name_class(self, name: str) -> bool:
        """Whether a word of the code may mean the class of that name. A cuBLAS `handle` is not pybind11::handle.

        A class with no body has no derived class through which to name it, so only a lookup in its namespace does.
        """
        definitions = self._defining.get(name, [])
        if not definitions or not self._known_set.isdisjoint(definitions):
            return name in self._code.words
        return name in self._code.qualifiers and any(self._finds(each, name) for each in definitions)

    def _can_supply(self, each: Statement, *, converting: bool = False, depth: int = 0) -> bool:
        """Whether the code can come by every type that a use of this statement needs, or with `converting` make one."""
        for qualifier, name in (needed for needed in each.needed_types if needed[1] not in self._namespaces):
            defined = self._defining.get(name, [])
            meant = [other for other in defined if _last(other.namespace) == qualifier] if qualifier else []
            for length in range(len(each.namespace), -1, -1) if not qualifier else ():
                meant = meant or [other for other in defined if other.namespace == each.namespace[:length]]
            if (aliases := self._aliases.get(name)) and not meant:
                if depth < 4 and not any(
                    self._can_supply(alias, converting=converting, depth=depth + 1) for alias in aliases
                ):
                    return False
                continue
            is_at_hand = name in self._obtainable and not self._known_set.isdisjoint(meant or defined)
            if defined and not is_at_hand and not (converting and self._converts(meant or defined, name, each)):
                return False
        return True

    def _converts(self, definitions: list[Statement], name: str, user: Statement) -> bool:
        """Whether a value of another type may become one of this class. None does where its arguments are deduced."""
        parameters = "|".join(re.findall(r"(?:typename|class|size_t) (\w+) ?[,>]", user.text.partition("(")[0]))
        if parameters and re.search(rf"[(,] ?(const )?(\w+::)*{name} ?< ?({parameters})\b", user.text):
            return False
        if re.search(r"> ?(constexpr )?operator (?!new|delete)\w", self._code.bare):  # a type that converts to anything
            return True
        start = rf"(?<!explicit )(?<![~\w]){name} ?\((?! ?(const )?{name} ?&| ?\))"  # not a copy, and not empty
        one_argument = start + r"(?:[^(),]*(?:\)|\(|, ?[^(),]*=|\.\.\.)|[^()]*<)"
        return any(re.search(rf"{one_argument}|using \S+::\w+;", each.text) for each in definitions)

    @cached_property
    def _obtainable(self) -> set[str]:
        """Every word that the code leads to: through the functions that it names, and on through types."""
        found, waiting = set(self._code.words), list(self._code.words)
        while waiting:
            word = waiting.pop()
            for each in self._declaring.get(word, ()):
                fresh = each.offers - found if each.kind is not Kind.FUNCTION or word in self._code.words else ()
                found.update(fresh)
                waiting += fresh
        return found

    @cached_property
    def _associated(self) -> set[tuple[str, ...]]:
        """The namespaces that an argument's type can bring into a lookup."""
        types = (each for name in self._defining.keys() & self._obtainable for each in self._defining[name])
        return {each.namespace for each in types if each in self._known_set}

    def _onward(self, starts: Iterable[str]) -> set[str]:
        found, waiting = set(starts), list(starts)
        while waiting:
            fresh = self._leads.get(waiting.pop(), set()) - found
            found |= fresh
            waiting += fresh
        return found


def _last(namespace: tuple[str, ...]) -> str:
    return namespace[-1] if namespace else _GLOBAL
