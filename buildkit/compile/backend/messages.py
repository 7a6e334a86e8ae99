"""Telling buildkit what the build does, in marked lines of this process's output."""

from __future__ import annotations

import json
import os
import sys

_OUT = os.dup(1)  # which stays ours, whatever a setup.py does with its own


def tell(kind: str, **fields: object) -> None:
    sys.stdout.flush()
    os.write(_OUT, ("\n@@buildkit " + json.dumps({"kind": kind, **fields}) + "\n").encode())


def repaired(id: str, message: str) -> None:
    tell("repair", id=id, message=message)
