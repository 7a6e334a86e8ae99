"""The real g++, behind a script that does something first."""

from tests.support.kit import script, tool


def _wrapped(folder, before):
    (folder / "wrap").mkdir()
    (folder / "wrap/gcc").symlink_to(tool("gcc"))
    return script(folder / "wrap/g++", f'{before}\nexec {tool("g++")} "$@"')


def wrapped_compiler(folder, before):
    """With a shell command ahead of each real compile."""
    return _wrapped(folder, f'case " $* " in *" -c "*) {before};; esac')


def meeting_compiler(folder, first, second):
    """A command that matches one of these shell patterns waits until one that matches the other has started too."""
    waits = f"touch {folder}/came$me; for _ in $(seq 300); do [ -e {folder}/came$other ] && break; sleep 0.1; done"
    waits += f"; [ -e {folder}/came$other ] && touch {folder}/met$me"
    patterns = [each.replace(" ", "\\ ") for each in (first, second)]
    cases = " ".join(f"*{each}*) me={at} other={1 - at}; {waits};;" for at, each in enumerate(patterns))
    return _wrapped(folder, f'case " $* " in {cases} esac')


def meetings(folder):
    """How many of the two commands found the other started. Only with both is it sure that they ran together."""
    return len(list(folder.glob("met?")))
