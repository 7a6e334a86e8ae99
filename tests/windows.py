"""`make test-windows`: real builds with MSVC. It needs only Python, Visual Studio's C++ tools and a network.

With no make, run  python -m tests.windows  from the top of the checkout. It makes its own environment. Where nvcc is
installed too, --cuda builds the apex stand-in in full, which needs no GPU. It gives the same answers on Linux.
"""

import argparse
import math
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
ANSWERS = (2**40 + 2, -2, math.pi, 1)


def run(*words, **options):
    print("+", *words, flush=True)
    return subprocess.run(list(map(str, words)), check=True, **options)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cuda", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["BUILDKIT_HOME"] = str(Path(folder, "home"))
        tools, env = Path(folder, "tools"), Path(folder, "env")
        python = "Scripts/python.exe" if sys.platform == "win32" else "bin/python"
        run(sys.executable, "-m", "venv", tools)
        run(tools / python, "-m", "pip", "install", "--quiet", ROOT)
        buildkit, machine = (tools / python, "-m", "buildkit"), ["--arch", "8.6"] if arguments.cuda else ["--cpu"]
        run(*buildkit, "setup", "example", "--env", env, *machine, cwd=folder)
        run(env / python, "-m", "buildkit_example", cwd=folder)
        run(*buildkit, "build", ROOT / "tests/projects/linux_habits", "--python", env, cwd=folder)
        run(
            env / python,
            "-c",
            f"import torch, habits; assert habits.answers() == {ANSWERS}, habits.answers()",
            cwd=folder,
        )
        if arguments.cuda:
            source = ["--source", ROOT / "tests/projects/apex", "--mode", "full", "--provision"]
            run(*buildkit, "build", "apex", *source, *machine, "--python", env, cwd=folder)
    print("All passed.")


if __name__ == "__main__":
    main()
