"""`recipes`, and its `show`, `check` and `new`."""

import argparse
from pathlib import Path

from buildkit.base import files
from buildkit.base.context import Context
from buildkit.base.errors import InputError
from buildkit.base.text import aligned, command_line, decode_file
from buildkit.cli.output import Output
from buildkit.model.options import Options
from buildkit.report.feature_table import feature_rows
from buildkit.source.recipes import catalogue
from buildkit.source.recipes.projects import only_project

_DRAFT_NOTE = "# Drafted from the source. Check the modules: setup.py may build some only under a condition.\n"


def listing(arguments: argparse.Namespace, context: Context, out: Output) -> None:
    """List the known recipes."""
    found = []
    for name, path in catalogue.known(context.env).items():
        try:
            recipe = catalogue.load(path)
        except InputError as error:
            out.verdict("warning", error.message, error.fix, aside=True)
            continue
        about = {"summary": recipe.summary, "modes": list(recipe.modes), "fallback": recipe.fallback}
        found.append({"name": name, **about, "path": path})
    out.document({"recipes": found})
    if not out.as_json:
        out.table([(each["name"], f"fallback: {each['fallback'] or 'none'}", each["summary"]) for each in found])


def show(arguments: argparse.Namespace, context: Context, out: Output) -> None:
    """Print a recipe's file, and the table of its features."""
    if not (path := catalogue.find(arguments.name, context.env)):
        raise catalogue.unknown(arguments.name, context.env)
    recipe = catalogue.load(path)
    table = [f"# {line}".rstrip() for line in aligned(feature_rows(recipe))]  # comments, so that it stays TOML
    text = "\n".join([f"# {path}", decode_file(path.read_bytes()).rstrip(), *([""] if table else []), *table])
    out.result(text, {"path": path, "recipe": recipe})


def check(arguments: argparse.Namespace, context: Context, out: Output) -> None:
    """Say whether a recipe file is valid."""
    path = catalogue.find(arguments.file, context.env) or Path(arguments.file).expanduser()
    recipe = catalogue.load(path)
    modes = ", ".join(map(str, recipe.modes))
    out.verdict("ok", f"{path} is a valid recipe for {recipe.name}, with the modes {modes}.")
    out.document({"valid": True, "path": path, "recipe": recipe})


def new(arguments: argparse.Namespace, context: Context, out: Output) -> None:
    """Draft a recipe from a source, and print or save it."""
    saved = arguments.out and Path(arguments.out).expanduser()
    if saved and saved.exists():
        raise InputError("file-exists", f"{saved} exists already.", "Give --out another name.")
    recipe, _ = only_project(arguments.source, Options(ref=arguments.ref), context, with_modules=True).fetch(context)
    text = _DRAFT_NOTE + catalogue.to_toml(recipe)
    if saved:
        files.write(saved, text)
    said = f"Wrote {saved}. Build it with:  {command_line(['buildkit', 'build', saved])}" if saved else text.rstrip()
    out.result(said, {"recipe": recipe, "toml": text, "path": saved or None})
