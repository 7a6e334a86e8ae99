"""`make corpus`: take real sdists from nothing to an import of every module, with `buildkit setup`."""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import tomli

from buildkit import api

RELEASES = tomli.loads(Path(__file__).with_name("corpus.toml").read_text())["setup"]


def attempt(release, folder):
    """Whether it passes, and what to say of it."""
    try:
        result = api.setup([release], env=folder, gpu="RTX 3090")
    except api.BuildkitError as error:
        return False, f"{error.id}: {error.message}\n{error.record and error.record.log}"
    problems = [each.message for each in result.problems if each.id != "import-needs-gpu"]
    problems += [f"{each.name} is a fallback" for each in result.builds if each.plan.fallback]
    stack = result.stack
    return not problems, " ".join([f"as of {result.as_of}, Python {stack.python}, torch {stack.torch}.", *problems])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    names, results = parser.parse_args().names, []
    for release in (each for each in RELEASES if not names or {"setup", each.partition("==")[0]} & set(names)):
        start = time.monotonic()
        with tempfile.TemporaryDirectory() as folder:
            passes, said = attempt(release, Path(folder, "env"))
        results.append(passes)
        print(
            f"setup: {release} {'passes' if passes else 'FAILS'} ({time.monotonic() - start:.0f} s): {said}", flush=True
        )
    print(f"setup: {sum(results)} of {len(results)} pass")
    return sum(results) < 0.9 * len(results)


if __name__ == "__main__":
    sys.exit(main())
