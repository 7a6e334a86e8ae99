"""A build on more cores than this machine has, replayed from its measured times in the order that buildkit keeps."""

from __future__ import annotations

import heapq
import re
import statistics
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_STEP = re.compile(r"^buildkit: analysis, (\w+): ([\d.]+) s for (.*)", re.MULTILINE)


@dataclass(frozen=True, eq=False)
class _Task:
    seconds: float
    after: tuple[_Task, ...]
    is_analysis: bool


def longest_chain(record: Any) -> float:
    """The longest compile, with the precompiled header that it waits for."""
    jobs = record["compilation"]["outcomes"]
    header = max((each["seconds"] for each in jobs if each["kind"] == "pch"), default=0)
    return float(max(each["seconds"] + (header if "pch" in each["accelerators"] else 0) for each in jobs))


def replayed(record: Any, cores: int) -> float:
    """The whole build's seconds. What comes before the first unit and after the last takes as long as it did."""
    jobs = record["compilation"]["outcomes"]
    steps = [(kind, float(took), name) for kind, took, name in _STEP.findall(Path(record["log"]).read_text("utf-8"))]
    alone = [took for kind, took, _ in steps if kind == "analyse"] or [0.0]
    warming = max(alone) - statistics.median(alone)  # each analyst's first step also reads the stack's headers
    outside = record["seconds"] - max(each["start"] + each["seconds"] for each in jobs)
    return float(outside + _span(_tasks(steps, jobs), cores, warming))


def _tasks(steps: list[tuple[str, float, str]], jobs: list[Any]) -> list[_Task]:
    """The steps of the C++ units go in rounds, each of which waits for the last. Any other unit has one step."""
    rounds: list[list[_Task]] = [[]]
    own: dict[str, _Task] = {}
    last_kind, companions = "", []
    for kind, took, name in steps:
        if name == "make_variable.cpp":
            companions.append(_Task(took, tuple(own.values())[-1:], True))
        elif kind == "analyse":
            own[name] = _Task(took, (), True)
        else:
            if kind != last_kind:
                rounds.append([])
            rounds[-1].append(_Task(took, tuple(rounds[-2]), True))
            last_kind = kind
    headers = [_Task(each["seconds"], tuple(rounds[-1]), False) for each in jobs if each["kind"] == "pch"]
    compiles = []
    for job in sorted((each for each in jobs if each["kind"] != "pch"), key=lambda each: -each["seconds"]):
        after = (own[job["name"]], *companions) if job["name"] in own else (*rounds[-1], *companions)
        compiles.append(_Task(job["seconds"], tuple(headers) if "pch" in job["accelerators"] else after, False))
    return [*(task for each in rounds for task in each), *companions, *own.values(), *headers, *compiles]


def _span(waiting: list[_Task], cores: int, warming: float) -> float:
    """A free core takes the first task that is ready."""
    running: list[tuple[float, int, _Task]] = []
    done: set[_Task] = set()
    now, cold = 0.0, cores
    while waiting or running:
        for task in [each for each in waiting if done.issuperset(each.after)][: cores - len(running)]:
            waiting.remove(task)
            is_cold = task.is_analysis and cold > 0
            cold -= is_cold
            heapq.heappush(running, (now + task.seconds + (warming if is_cold else 0), id(task), task))
        now, _, task = heapq.heappop(running)
        done.add(task)
    return now
