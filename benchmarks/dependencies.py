"""Install a real set of dependencies with pip and with buildkit, in turns, each into a new environment."""

import argparse
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import environment, measure

REQUIREMENTS = "transformers\ntimm\nopencv-python\nsupervision\ntorch==2.14.1\n"  # or pip would replace torch


def install(tool: str, folder: Path, caches: Path) -> tuple[float, set[str]]:
    """The seconds that it took, and what was installed. The environment has torch and NumPy already."""
    python, file = environment("cuda13", folder), folder / "requirements.txt"
    file.write_text(REQUIREMENTS)
    commands: dict[str, list[str | Path]] = {
        "pip": [sys.executable, "-m", "pip", "--python", python, "install", "-r", file],
        "buildkit": [Path(sys.executable).with_name("buildkit"), "build", "--python", python, "-r", file],
    }
    variables = {"PIP_CACHE_DIR": str(caches / "pip"), "BUILDKIT_HOME": str(caches / "home")}
    cost = measure(commands[tool], folder / "log", variables)
    assert cost.status == 0, (folder / "log").read_text()
    subprocess.run([python, "-c", "import cv2, supervision, timm, transformers"], check=True)
    return cost.wall, {each.name.lower() for each in folder.glob("lib/*/site-packages/*.dist-info")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    seconds: dict[tuple[str, str], list[float]] = {}
    installed = {}
    for _ in range(parser.parse_args().runs):
        with tempfile.TemporaryDirectory() as folder:
            for cache in ("empty", "warm"):
                for tool in ("pip", "buildkit"):
                    wall, installed[tool] = install(tool, Path(folder, f"{tool}-{cache}"), Path(folder))
                    seconds.setdefault((cache, tool), []).append(wall)
    differing = installed["pip"] ^ installed["buildkit"]
    print(f"{len(installed['pip'])} packages. Installed by only one of the two: {differing or 'none'}")
    for cache in ("empty", "warm"):
        theirs, ours = (statistics.median(seconds[cache, tool]) for tool in ("pip", "buildkit"))
        print(f"{cache} cache: pip {theirs:.1f} s, buildkit {ours:.1f} s, {theirs / ours:.1f} times as fast")


if __name__ == "__main__":
    main()
