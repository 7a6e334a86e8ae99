"""Places: the folders that differ from one environment or home to the next, by names that do not."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from buildkit.base.home import Home
from buildkit.compile.toolchain.view import assemble_view
from buildkit.model.source import IgnoredFiles
from buildkit.model.spec import BuildSpec


@dataclass(frozen=True)
class Places:
    """Turns /envs/a/lib/torch/include/x.h into {torch}/include/x.h, and back."""

    paths: dict[str, str]

    @classmethod
    def of(cls, spec: BuildSpec, home: Home, ignored: IgnoredFiles | None, scratch: Path | None = None) -> Places:
        plan, python = spec.plan, spec.facts.python
        paths = {"torch": plan.torch.path, "python": python.include, "site": python.site, "compilers": home.compilers}
        if python.prefix not in (Path("/"), Path("/usr"), Path("/usr/local")):
            paths["prefix"] = python.prefix
        if plan.compiler:
            paths |= {"cc": plan.compiler.cc, "cxx": plan.compiler.cxx}
        if plan.toolkit and plan.toolkit.home.name and python.system != "win32":
            paths["cuda"] = scratch / "cuda" if scratch else assemble_view(plan.toolkit, spec.facts.cuda_wheels, home)
            paths |= {"toolkit": plan.toolkit.home} if plan.toolkit.home != Path("/usr") else {}
        paths |= {"source": ignored.root} if ignored and ignored.root not in paths.values() else {}
        paths |= {"scratch": scratch} if scratch else {}
        return cls({name: str(path) for name, path in paths.items()})

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        longest_first = sorted(self.paths.values(), key=len, reverse=True)
        return re.compile(rf"(?:{'|'.join(map(re.escape, longest_first))})(?![\w.+-])")

    def name(self, text: str) -> str:
        """The text with each of these paths named. A link that stands for an awkward folder is followed first."""
        if scratch := self.paths.get("scratch"):
            text = re.sub(rf"{re.escape(scratch)}/(links/\d+|host(?=/))", lambda link: os.readlink(link[0]), text)
        names = {path: name for name, path in self.paths.items()}
        return self._pattern.sub(lambda found: f"{{{names[found[0]]}}}", text)

    def locate(self, named: str) -> str:
        """Where a named path is here."""
        name, brace, rest = named[1:].partition("}")
        return self.paths[name] + rest if named.startswith("{") and brace and name in self.paths else named
