"""The command line's grammar. It imports next to nothing, so that --help is instant."""

from __future__ import annotations

import argparse
from typing import NoReturn

from buildkit import __version__
from buildkit.base.errors import InputError, near_miss

Parser = argparse.ArgumentParser
REPORT_FORMATS = ("markdown", "mediawiki", "confluence", "html", "json")
_MODES = ("auto", "full", "cpp", "python")


class _Parser(argparse.ArgumentParser):
    """A parser that raises InputError where argparse would exit, and takes no abbreviated flags."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        super().__init__(*args, **kwargs | {"allow_abbrev": False})  # type: ignore[arg-type]

    def error(self, message: str) -> NoReturn:
        fix = "Join it with an equals sign:  --setup-flag=--FLAG" if "--setup-flag:" in message else None
        raise InputError("bad-arguments", f"{message[0].upper()}{message[1:]}.", fix or f"See:  {self.prog} --help")

    def _check_value(self, action: argparse.Action, value: object) -> None:
        if action.choices is not None and value not in action.choices:
            what = action.option_strings[0] if action.option_strings else "The command"
            fix = near_miss(str(value), map(str, action.choices))
            raise InputError("bad-arguments", f"{what} cannot be '{value}'.", fix)


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number above 0")
    return int(text)


def _switches(parser: Parser, **switches: str) -> None:
    for name, text in switches.items():
        parser.add_argument(f"--{name.replace('_', '-')}", action="store_true", help=text)


def _python_flag(parser: Parser, default: str | None = None) -> None:
    text = "the target interpreter or environment (default: the active one, or else ./.venv)"
    parser.add_argument("--python", metavar="PATH", default=default, help=text)


def _machine_flags(parser: Parser) -> None:
    _python_flag(parser)
    parser.add_argument("--cuda-home", metavar="DIR", help="use this toolkit and no other")
    parser.add_argument("--jobs", metavar="N", type=_positive, help="units to compile at once (default: what fits)")
    _switches(
        parser,
        provision="download a matching CUDA toolkit or compiler where one is needed",
        offline="use only what is already here",
    )


def _run_flags(parser: Parser) -> None:
    """Add the flags that say how and where to build, as opposed to what."""
    _machine_flags(parser)
    parser.add_argument("--shared-cache", metavar="ADDRESS", help="a team's wheel cache: a folder, http:// or s3://")
    parser.add_argument("--out", metavar="DIR", help="copy the wheel here")
    _switches(
        parser,
        no_cache="reuse no wheel and no object",
        no_install="build and verify, but leave the target as it is",
        force="install again, even over a compiled install or another package; for replay, go on despite drift",
    )


def _what_flags(parser: Parser) -> None:
    """Add the flags that choose a source, and its parts."""
    text = "a git URL, zip, tarball or folder in place of the recipe's source"
    parser.add_argument("--source", metavar="SRC", help=text)
    parser.add_argument("--ref", help="a branch, tag, commit or release")
    text = "auto falls back; the others refuse"
    parser.add_argument("--mode", type=str.lower, choices=_MODES, default="auto", help=text)
    text = "an optional part, or `all` for every one that this stack can build; repeatable"
    parser.add_argument("--feature", metavar="NAME", action="append", default=[], help=text)
    text = "a flag for the project's setup.py, as in --setup-flag=--fmha; repeatable"
    parser.add_argument("--setup-flag", metavar="FLAG", action="append", default=[], help=text)


def _build_flags(parser: Parser, *, installs: bool = True) -> None:
    text = "a recipe's name or file, a folder, archive, wheel or git URL, or NAME==VERSION; pip's spellings work"
    parser.add_argument("targets", metavar="TARGET", nargs="+", help=text).required = not installs
    if installs:
        text = "take the targets from a requirements file or an environment.yml; repeatable"
        parser.add_argument("-r", "--requirement", metavar="FILE", action="append", default=[], help=text)
        parser.add_argument("-e", "--editable", action="store_true", help="install a checkout in place")
        _switches(parser, no_deps="install no dependency", keep="keep the build folder and a compile_commands.json")
        _switches(parser, from_source="compile, even where the project's maintainers publish a wheel that fits")
        parser.add_argument("--scheduler", metavar="ADDRESS", help="compile the units on this Dask cluster's workers")
    parser.add_argument("--as-of", metavar="DATE", help="prefer the dependencies' releases of that day: 2023-08-01")
    _what_flags(parser)
    _compile_flags(parser)
    _run_flags(parser)


def _setup_flags(parser: Parser) -> None:
    parser.add_argument("targets", metavar="TARGET", nargs="*", help="as for build (default: the current folder)")
    parser.add_argument("--env", metavar="DIR", default=".venv", help="where to make it (default: .venv)")
    parser.add_argument("--gpu", metavar="NAME", help="the GPU that will run the code, where that is not one here")
    parser.add_argument("--driver", metavar="VERSION", help="that machine's NVIDIA driver, such as 535.104")
    parser.add_argument("--torch", metavar="VERSION", help="your own choice, such as 2.5.1 or 2.5.1+cu121")
    parser.add_argument("--python-version", metavar="VERSION", help="your own choice, such as 3.10")
    parser.add_argument("--as-of", metavar="DATE", help="the day of the dependencies, or now (default: the code's)")
    _switches(parser, cpu="the code will run with no GPU", dry_run="print the choice and its reasons, and make nothing")
    _what_flags(parser)
    _compile_flags(parser)
    parser.add_argument("--cuda-home", metavar="DIR", help="use this toolkit and no other")
    parser.add_argument("--jobs", metavar="N", type=_positive, help="units to compile at once (default: what fits)")
    parser.add_argument("--shared-cache", metavar="ADDRESS", help="a team's wheel cache: a folder, http:// or s3://")
    parser.add_argument("--out", metavar="DIR", help="copy the wheels here")
    _switches(
        parser,
        provision="this is always done",
        from_source="compile, even where the project's maintainers publish a wheel that fits",
        no_deps="install only torch and the targets",
        no_cache="reuse no wheel and no object",
        offline="use only what is already here",
        force="make an environment of setup's anew, if its stack is not the one that is needed",
    )


def _toolchain_flags(parser: Parser) -> None:
    """Add the flags of `run` and `env`."""
    _compile_flags(parser)
    _machine_flags(parser)


def _compile_flags(parser: Parser) -> None:
    parser.add_argument("--arch", metavar="LIST", help="such as 8.6, sm_86, '8.0;9.0+PTX', A100 or 'rtx 4090'")
    _switches(
        parser,
        allow_minor_mismatch="accept nvcc 12.4 against a torch for 12.1",
        no_accel="run the project's build as it is",
        no_port="compile the source as it is written, even where that is too old for this torch",
        debug_info="keep the -g of Python's own compiler flags",
    )


def build_parser() -> Parser:
    """The parser of every command. Each names its handler as `module:function`."""
    description = "Builds PyTorch C++/CUDA extensions."
    parser = _Parser(
        prog="buildkit", description=description, epilog="Start with: buildkit setup, or buildkit build apex"
    )
    parser.add_argument("--version", action="version", version=f"buildkit {__version__}")
    parser.add_argument("--json", action="store_true", help="print one JSON document; all else goes to stderr")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")

    def add(group: argparse._SubParsersAction[_Parser], name: str, handler: str, text: str) -> _Parser:
        command = group.add_parser(name, help=text, description=text[0].upper() + text[1:] + ".")
        command.add_argument("--json", action="store_true", default=argparse.SUPPRESS, help="print one JSON document")
        command.set_defaults(handler=handler)
        return command

    _setup_flags(
        add(commands, "setup", "setup:setup", "make an environment in which the code runs, and build it there")
    )
    _build_flags(add(commands, "build", "build:build", "build, verify and install extensions"))
    _build_flags(add(commands, "plan", "build:plan", "show what build would do, and why"))
    text = "show the installed extensions, and whether each still fits this torch"
    installed = add(commands, "list", "upkeep:listing", text)
    _python_flag(installed)
    _switches(installed, toml="print the buildkit.toml that asks for them")
    rebuild = add(commands, "rebuild", "upkeep:rebuild", "build again what is stale or broken")
    rebuild.add_argument("names", metavar="NAME", nargs="*", help="default: all")
    rebuild.add_argument("--arch", metavar="LIST", help="in place of the architectures that each was built for")
    _switches(rebuild, allow_minor_mismatch="as for build", no_deps="install no dependency")
    _run_flags(rebuild)
    uninstall = add(commands, "remove", "upkeep:remove", "uninstall extensions")
    uninstall.add_argument("names", metavar="NAME", nargs="+")
    _python_flag(uninstall)
    run = add(commands, "run", "running:run", "run a command that compiles as it goes, with the right toolchain")
    _toolchain_flags(run)
    run.add_argument("command", metavar="-- COMMAND", nargs=argparse.REMAINDER, help="such as: python train.py")
    _toolchain_flags(add(commands, "env", "running:env", 'print the variables of run, for eval "$(buildkit env)"'))
    port = add(commands, "port", "build:port", "print, as a patch, what build would change in an old source")
    port.add_argument("target", metavar="SOURCE", help="a folder, archive or git URL, or a recipe's name or file")
    port.add_argument("--out", metavar="FILE", help="write it here, not to the screen")
    _what_flags(port)
    _python_flag(port)
    port.add_argument("--cuda-home", metavar="DIR", help="use this toolkit and no other")
    _switches(port, offline="use only what is already here")

    listing = add(commands, "recipes", "recipes:listing", "list, read, check or draft recipes")
    recipes = listing.add_subparsers(metavar="ACTION")
    add(recipes, "show", "recipes:show", "show a recipe").add_argument("name", metavar="NAME")
    add(recipes, "check", "recipes:check", "check a recipe file").add_argument("file", metavar="FILE")
    new = add(recipes, "new", "recipes:new", "draft a recipe from a folder, archive or git URL")
    new.add_argument("source", metavar="SOURCE")
    new.add_argument("--ref", help="a branch, tag or commit")
    new.add_argument("--out", metavar="FILE", help="write it here, not to the screen")

    logs = add(commands, "logs", "records:logs", "list builds, or print one's log")
    logs.add_argument("id", metavar="ID", nargs="?", help="`last`, the start of an id, or a record file")
    logs.add_argument("--limit", metavar="N", type=_positive, default=20, help="how many to list (default: 20)")
    report = add(commands, "report", "records:report", "write a build's report for a wiki")
    report.add_argument("id", metavar="ID", nargs="?", help="as for logs (default: last)")
    report.add_argument("--format", type=str.lower, metavar="NAME", default="markdown", help=", ".join(REPORT_FORMATS))
    report.add_argument("--out", metavar="PATH", help="a file, or with --all a folder")
    _switches(report, all="report every build, with an index", no_redact="keep home folders, user and host names")
    add(commands, "diff", "records:diff", "show how two builds differ").add_argument("ids", metavar="ID", nargs=2)
    replay = add(commands, "replay", "build:replay", "repeat a recorded build, and compare the wheels")
    replay.add_argument("id", metavar="RECORD", help="a saved report, a record file, or an id")
    replay.add_argument("--source", metavar="SRC", help="where the same source is on this machine")
    replay.add_argument("--env", metavar="DIR", help="for the record of a setup: where to make it (default: .venv)")
    _run_flags(replay)

    text = "check the GPU, driver, torch, toolkit, compiler and extensions"
    doctor = add(commands, "doctor", "diagnose:doctor", text)
    _python_flag(doctor)
    text = "markdown suits a bug report"
    doctor.add_argument("--format", type=str.lower, choices=("text", "markdown"), default="text", help=text)
    _switches(doctor, gpu_test="also compile a kernel, run it, and check it against the CPU")
    advise = add(commands, "advise", "diagnose:advise", "name the torch to install, with the commands")
    advise.add_argument("targets", metavar="TARGET", nargs="*", help="give the commands for what setup would choose")
    advise.add_argument("--feature", metavar="NAME", action="append", default=[], help="as for build")
    advise.add_argument("--arch", metavar="LIST", help="for a TARGET, as for build")
    advise.add_argument("--as-of", metavar="DATE", help="for a TARGET, as for setup")
    _python_flag(advise)
    for name, text in {
        "torch": "a release, such as 2.5.1 or 2.5",
        "cuda": "such as 12.1",
        "rocm": "such as 6.2",
        "driver": "such as 535.104",
        "gpu": "a name or a compute capability",
        "python-version": "such as 3.10",
        "os": "linux, windows or macos",
        "mirror": "a mirror of PyTorch's wheel index",
        "wheel": "say whether this downloaded file fits the target",
    }.items():
        advise.add_argument(f"--{name}", help=text)
    _switches(advise, cpu="a build without GPU support")
    explain = add(commands, "explain", "diagnose:explain", "name the cause of a failure from its log")
    text = "a log, a build's id, or - for standard input"
    explain.add_argument("file", metavar="FILE", nargs="?", default="-", help=text)
    _python_flag(explain)

    toolkit = add(commands, "toolkit", "storage:toolkits", "list, fetch or remove CUDA toolkits")
    _python_flag(toolkit)
    toolkits = toolkit.add_subparsers(metavar="ACTION")
    _python_flag(add(toolkits, "list", "storage:toolkits", "list every toolkit and compiler"), argparse.SUPPRESS)
    install = add(toolkits, "install", "storage:install", "fetch a toolkit into buildkit's home")
    install.add_argument("version", metavar="VERSION", help="such as 12.8, or gcc-13 for a host compiler")
    _switches(install, libraries="with cuBLAS, cuSPARSE, cuSOLVER and cuRAND, which torch's wheels usually have")
    remove = add(toolkits, "remove", "storage:remove", "remove a toolkit that buildkit fetched")
    remove.add_argument("version", metavar="VERSION")
    cache = add(commands, "cache", "storage:cache_info", "show or shrink the cache").add_subparsers(metavar="ACTION")
    add(cache, "info", "storage:cache_info", "show the cache's place and size")
    prune = add(cache, "prune", "storage:prune", "drop what was used longest ago")
    prune.add_argument("--max-size", metavar="SIZE", help="such as 5GB (default: the cap)")
    _switches(prune, all="empty the cache; records and toolkits stay")

    sync = add(commands, "sync", "sharing:sync", "bring an environment to the state in buildkit.toml")
    sync.add_argument("manifest", metavar="FILE", nargs="?", help="default: the nearest buildkit.toml")
    _switches(sync, check="change nothing; exit with 3 if anything is out of date")
    _run_flags(sync)
    matrix = add(commands, "matrix", "sharing:matrix", "build extensions x Python x torch x architectures")
    matrix.add_argument("targets", metavar="TARGET", nargs="+")
    text = "such as 2.9.1 or 2.9.1+cu126; repeatable"
    matrix.add_argument("--torch", metavar="VERSION", action="append", required=True, help=text)
    text = "such as 3.11; repeatable"
    matrix.add_argument("--python", "--python-version", metavar="VERSION", action="append", default=[], help=text)
    text = "one list for each cell; repeatable"
    matrix.add_argument("--arch", metavar="LIST", action="append", default=[], help=text)
    matrix.add_argument("--mode", type=str.lower, choices=_MODES, default="auto", help="as for build")
    matrix.add_argument("--feature", metavar="NAME", action="append", default=[], help="as for build")
    _switches(matrix, from_source="as for build")
    matrix.add_argument("--jobs", metavar="N", type=_positive, help="units to compile at once in each cell")
    matrix.add_argument("--scheduler", metavar="ADDRESS", help="run the cells on this Dask cluster")
    text = "for the grid, reports and index (default: matrix)"
    matrix.add_argument("--out", metavar="DIR", default="matrix", help=text)
    index = add(commands, "index", "sharing:index", "write a package index of the built wheels")
    index.add_argument("ids", metavar="ID", nargs="*", help="default: every build that succeeded")
    index.add_argument("--out", metavar="DIR", default="index", help="default: index")
    bundle = add(commands, "bundle", "sharing:bundle", "pack all that a build needs, for a machine with no network")
    _build_flags(bundle, installs=False)
    text = "Pack all that a build needs into the file --out, or with --unpack take such a file into this home."
    bundle.description = text
    _switches(bundle, unpack="TARGET is a bundle to unpack", no_build="pack no wheel: compile on the other machine")
    completion = add(commands, "completion", "completion:script", "print a completion script for your shell")
    completion.add_argument("shell", choices=("bash", "zsh", "fish"))
    return parser


def subcommands(parser: Parser) -> dict[str, Parser]:
    """A parser's commands or actions, by name."""
    groups = [action for action in parser._actions if isinstance(action, argparse._SubParsersAction)]
    return dict(groups[0].choices) if groups else {}


def flags_of(parser: Parser) -> dict[str, list[str]]:
    """Each command's flags and actions."""
    found = {}
    for name, command in subcommands(parser).items():
        actions = subcommands(command)
        flags = {flag for each in (command, *actions.values()) for flag in each._option_string_actions}
        found[name] = sorted(flags | actions.keys())
    return found
