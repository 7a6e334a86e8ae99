"""Changed files as a patch for `git apply`."""

import difflib
import os
import re


def unified(name: str, old: bytes | None, new: bytes) -> bytes:
    """The patch of one file. `old` is None for a new one.

    It has no `diff --git` line. With one, git would silently skip a project that is a subfolder of a repository.
    """
    a, b = (_quoted(side + os.fsencode(name)) for side in (b"a/", b"b/"))
    old_lines, new_lines = (re.findall(rb"[^\n]*\n|[^\n]+", each) for each in (old or b"", new))
    hunks = list(difflib.diff_bytes(difflib.unified_diff, old_lines, new_lines))[2:]
    head = [b"--- %s\n" % (b"/dev/null" if old is None else a), b"+++ %s\n" % b]
    ended = (line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n" for line in hunks)
    return b"".join([*head, *ended]) if hunks else b""


def _quoted(path: bytes) -> bytes:
    """As git writes a name that has spaces or other awkward bytes."""
    escaped = re.sub(rb'[^ -~]|["\\]', lambda found: b"\\%03o" % found[0][0], path)
    return b'"%s"' % escaped if escaped != path or b" " in path else path
