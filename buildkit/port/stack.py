"""The target's real headers: what they have lost, and what an #include brings."""

import os
import re
from functools import cache, cached_property
from pathlib import Path

from packaging.specifiers import SpecifierSet

from buildkit.base import files, process
from buildkit.base.process import Environment
from buildkit.base.text import dotted, numbers
from buildkit.model.spec import BuildSpec
from buildkit.port.cxx import blank
from buildkit.port.table import Lack, PortRule
from buildkit.target import packages

_LINE = re.compile(r'#[ \t]*(?:(if)|(endif)|include[ \t]*[<"]([^>"\n]+))')
_NEXT = "BUILDKIT_NEXT_INCLUDE"
_UNIX = ("__linux__", "__unix__", "__GNUC__", "__clang__")
_WINDOWS, _ROCM = (
    ("_WIN32", "_WIN64", "WIN32", "_MSC_VER"),
    ("USE_ROCM", "__HIP_PLATFORM_HCC__", "__HIP_PLATFORM_AMD__"),
)


class Stack:
    """The torch, toolkit, compiler and Python of one build."""

    def __init__(self, spec: BuildSpec, env: Environment) -> None:
        self._spec, self._env, plan = spec, env, spec.plan
        older = plan.torch.path / "lib/include"
        include = older if older.is_dir() else plan.torch.path / "include"
        self._torch = [include, include / "torch/csrc/api/include"]
        major = numbers(plan.toolkit.version)[0] if plan.toolkit else None
        lent = sorted({each.folder / "include" for each in spec.facts.cuda_wheels if each.major == major})
        self._cuda = [*plan.toolkit.include_dirs, *lent] if plan.toolkit and plan.toolkit.include_dirs else []
        self.torch_version = numbers(plan.torch.version)
        self.system = spec.facts.python.system
        self.versions = {"torch": plan.torch.release, **({"cuda": plan.toolkit.version} if plan.toolkit else {})}
        self.archs = plan.toolkit.archs if plan.toolkit and spec.options.port else ()
        self._texts: dict[tuple[str, ...], str] = {}
        self._headers: dict[str, tuple[str, list[str]]] = {}
        self._closures: dict[str, dict[str, str]] = {}
        self._mentions: dict[tuple[str, str], bool] = {}
        self.lacks = cache(self._lacks)
        self.has_header = cache(self._has_header)

    @cached_property
    def platform(self) -> dict[str, bool]:
        """Whether each platform's macro is defined, as far as that is sure."""
        known = {} if self._spec.plan.torch.hip else dict.fromkeys(_ROCM, False)
        known |= {} if self.system == "darwin" else {"__APPLE__": False}
        if self.system == "win32":
            return known | dict.fromkeys(("_WIN32", "_WIN64", "_MSC_VER"), True) | dict.fromkeys(_UNIX, False)
        return known | dict.fromkeys(_WINDOWS, False)

    def _has_header(self, name: str) -> bool:
        return any(os.path.isfile(folder / name) for folder in (*self._torch, *self._cuda))

    def _lacks(self, lack: Lack | None, name: str = "") -> bool:
        """Whether the thing is gone. Of a toolkit that is not here, nothing is known to be."""
        if not lack:
            return True
        if lack.within[0].startswith("cuda/") and not self._cuda:
            return False
        last = re.split(r"::|\.", name)[-1]
        text = lack.text.replace("{name}", re.escape(last)).replace("{tail}", last.rpartition("_")[2])
        return not re.search(text, self._code_in(lack.within))

    def _code_in(self, globs: tuple[str, ...]) -> str:
        if globs not in self._texts:
            roots = {"torch/include/": self._torch[:1], "torch/": [self._spec.plan.torch.path], "cuda/": self._cuda}
            roots["site/"] = list(self._spec.facts.python.search_path)
            paths = []
            for glob in globs:
                top = next(each for each in roots if glob.startswith(each))
                paths += [path for root in roots[top] for path in root.glob(glob.removeprefix(top))]
            texts = [(path, path.read_text("latin-1")) for path in paths]
            self._texts[globs] = "\n".join(text if path.suffix == ".py" else blank(text) for path, text in texts)
        return self._texts[globs]

    def is_in_range(self, rule: PortRule) -> bool:
        """Whether the target's Python, NumPy and C++ standard are among those that the rule is for."""
        python, torch = self._spec.facts.python, self._spec.plan.torch
        is_new_enough = max(torch.cxx_standard, torch.default_standard) >= rule.standard
        in_numpy = not rule.numpy or numpy_version(self._spec) in SpecifierSet(rule.numpy)
        is_for_system = rule.system in ("", self.system)
        return is_for_system and is_new_enough and in_numpy and dotted(python.version, 3) in SpecifierSet(rule.python)

    def brings(self, header: str, wanted: tuple[str, ...]) -> bool:
        """Whether a header is, or always includes, one of those. It runs no compiler."""
        return not self._always(header).keys().isdisjoint(wanted)

    def torch_mentions(self, header: str, name: str) -> bool:
        """Whether a name is in the code of one of torch's headers that this one always includes."""
        if (header, name) not in self._mentions:
            self._mentions[header, name] = any(name in text for text in self._always(header).values())
        return self._mentions[header, name]

    def _always(self, header: str) -> dict[str, str]:
        """All that a header always includes, as far as torch, Thrust and CUB go, with the code of torch's."""
        if header not in self._closures:
            waiting, found = [header], {}
            for name in waiting:
                if name not in found:
                    found[name], included = self._read(name)
                    waiting += included
            self._closures[header] = found
        return self._closures[header]

    def _read(self, name: str) -> tuple[str, list[str]]:
        """What a header includes under no more conditions than its guard, and its code if it is torch's."""
        if name not in self._headers:
            is_library = name.startswith(("thrust/", "cub/"))
            folders = self._cuda if is_library else [] if name.startswith("ATen/ops/") else self._torch
            path = next((each for folder in folders if os.path.isfile(each := f"{folder}/{name}")), None)
            text = re.sub(r"//.*", "", Path(path).read_text("latin-1")) if path else ""
            depth, always = -text.lstrip().startswith("#if"), []
            for opens, closes, included in _LINE.findall(text):
                depth += bool(opens) - bool(closes)
                always += [included] if included and depth <= 0 else []
            self._headers[name] = "" if is_library else text, always
        return self._headers[name]

    def text_of(self, folder: Path, headers: tuple[str, ...], is_cuda: bool) -> list[str] | None:
        """What the real preprocessor gives before these includes, and for each. None when that cannot be had."""
        plan = self._spec.plan
        if not plan.compiler or plan.compiler.kind == "msvc" or (is_cuda and not (plan.toolkit and self._cuda)):
            return None
        source = folder / f"{files.digest(headers)}.{'cu' if is_cuda else 'cpp'}"
        files.write(source, "".join(f"{_NEXT}\n#include <{name}>\n" for name in headers))
        output = source.with_name(f"{source.name}.i")
        tool: list[str | Path] = [plan.compiler.cxx, "-dD", "-P"]
        if is_cuda and plan.toolkit:
            tool = [plan.toolkit.nvcc, "-ccbin", plan.compiler.cxx, "-Xcompiler", "-dD,-P"]
        searched = [f"-I{each}" for each in (*self._torch, self._spec.facts.python.include, *self._cuda)]
        standard = f"-std=c++{max(plan.torch.cxx_standard, plan.torch.default_standard)}"
        if not process.run([*tool, standard, *searched, "-E", source, "-o", output], env=self._env).ok:
            return None
        return output.read_text("latin-1").split(_NEXT)


def numpy_version(spec: BuildSpec) -> str:
    """The target's NumPy, or else a release like the one that pip would bring."""
    present = packages.installed(spec.facts.python).get("numpy")
    python, torch = numbers(spec.facts.python.version), numbers(spec.plan.torch.version)
    coming = "1.21" if python < (3, 8) else "1.24" if python < (3, 9) or torch < (2, 3) else "2"
    return (present and dotted(present.version)) or coming
