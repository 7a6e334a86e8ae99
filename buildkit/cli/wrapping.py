"""Fitting a line to a terminal. It breaks between words, and never inside a command or a path."""

import re

from rich.cells import cell_len

_PROGRAM = (
    r"(?:\w+=\S+ )*(?:buildkit|pip|uv|conda|git|python[\d.]*|export|set|ln) (?!is |has |was |and |or |ran |that )"
)
# Messages put two spaces before a command that ends them.
_COMMAND = re.compile(rf"(?<=:)  (?=\S)|^(?=pip install|uv (pip|add)|conda install|{_PROGRAM}.* --)")
_PATH = r"\(?(?:~?/|[A-Za-z]:\\)\S*(?: (?:[^\s/\\]+ ){0,2}[^\s/\\`(]+[/\\]\S*)*"  # whose folders' names may have spaces
_WORD = re.compile(rf"`[^`]*`\S*|{_PATH}|\S+")


def wrapped(line: str, width: int, lead: str) -> list[str]:
    """The first of the lines starts with `lead`. What is too long for any has one of its own, and stays whole."""
    if cell_len(lead + line) <= width:
        return [lead + line]
    found = _COMMAND.search(line)
    prose, command = (line[: found.start()], line[found.end() :]) if found else (line, "")
    indent, lines = " " * cell_len(lead), [lead]
    for word in _WORD.findall(prose):
        if lines[-1] == lead and (len(lead) <= 2 or cell_len(lead + word) <= width):
            lines[-1] += word
        elif cell_len(f"{lines[-1]} {word}") <= width:
            lines[-1] += f" {word}"
        else:
            lines.append((indent if cell_len(indent + word) <= width else "  ") + word)
    if not prose:
        return [lead + command]
    return [each.rstrip() for each in lines] + ([f"    {command}"] if command else [])
