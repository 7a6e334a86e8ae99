"""The programs that mean the target's Python under `buildkit run`, each with the arguments that it stands for."""

PYTHONS = {"python": (), "python3": (), "pip": ("-m", "pip"), "pip3": ("-m", "pip")}
