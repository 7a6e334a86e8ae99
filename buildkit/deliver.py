"""From a plan and its source to a verified install, by the cheapest way: what is there, a cached wheel, or a build."""

from __future__ import annotations

import os
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from buildkit import cachekey, files, wheelcache
from buildkit.compile.build import Order, Work, build_wheel
from buildkit.errors import InstallError, Notice
from buildkit.home import locked
from buildkit.install import current, dependencies, transaction, verify, wheel
from buildkit.install.loader import loader
from buildkit.install.stage import Staged, stage
from buildkit.journal import Progress
from buildkit.options import Mode
from buildkit.piptool import Pip
from buildkit.record.model import Wheel
from buildkit.record.session import Recorder
from buildkit.source.model import Source
from buildkit.text import numbers
from buildkit.toolchain.assemble import assemble
from buildkit.wheelcache import Entry, WheelCache


class Delivery:
    def __init__(self, order: Order, source: Source, pip: Pip, scratch: Path, recorder: Recorder) -> None:
        self.order, self.source, self.pip, self.scratch, self.recorder = order, source, pip, scratch, recorder
        self.journal, self.python, self.options = pip.journal, order.facts.python, order.options
        self.inputs = recorder.record.inputs
        shared = self.options.shared_cache or os.environ.get("BUILDKIT_SHARED_CACHE")
        if not self.options.cache or (self.options.offline and shared and "://" in shared and shared[:5] != "file:"):
            shared = None
        self.cache = WheelCache(self.inputs, order.recipe, pip.home, scratch, self.journal, shared)

    def run(self) -> None:
        def waiting() -> None:
            self.journal.emit(Progress("waiting for another buildkit, which is making the same wheel"))

        with locked(self.pip.home.lock_file(self.cache.base), waiting):
            known = self.cache.find_local() if self.options.cache else None
            if known and self._is_installed(known):
                return
            if not self._reuse(known, local=True) and not self._reuse(self.cache.find_shared(), local=False):
                self._build()

    def _is_installed(self, entry: Entry) -> bool:
        if not self.options.install or self.options.force:
            return False
        found = current.intact(wheel.project_name(Path(entry.name)), self.order.plan, self.python)
        if not found or found[1].key != entry.provenance.key:
            return False
        self._describe(entry, cached=True)
        self.recorder.note(modules=tuple(current.modules_of(found[0])), installed=True, unchanged=True)
        return True

    def _reuse(self, entry: Entry | None, *, local: bool) -> bool:
        if not entry:
            return False
        try:
            self._verify_and_install(entry, cached=True, share=local)
        except InstallError as error:
            if local or error.id not in (
                "import-failed",
                "installed-without-extensions",
                "silent-cpu-only-build",
                "wheel-invalid",
            ):
                raise
            self.cache.distrust(error.message)
            return False
        return True

    def _build(self) -> None:
        try:
            self._verify_and_install(self._compile(self.order), cached=False, share=True)
        except InstallError as error:
            # A slim header can hide a template's definition, which shows only when the module loads.
            if "undefined symbol" not in error.message or not self.order.plan.accel:
                raise
            self.journal.repair(
                Notice("acceleration-undone", "A module lacks a symbol, so it is built again unaccelerated.")
            )
            plain = replace(self.order, plan=replace(self.order.plan, accel=False))
            self._verify_and_install(self._compile(plain), cached=False, share=True)

    def _compile(self, order: Order) -> Entry:
        work, earlier = Work(), len(self.journal.repairs)
        with self.pip.home.scratch() as scratch:
            with self.journal.stage("prepare"):
                self.source.copy_to(scratch / "src")
                toolchain = assemble(order.plan, order.facts, self.pip.home, scratch, self.journal)
            try:
                with self.journal.stage("build"):
                    raw = build_wheel(order, scratch / "src", toolchain, self.pip, work)
            finally:
                self.recorder.note(variables=work.variables, tools=work.tools, compilation=work.compilation)
            reads = cachekey.relevant(work.reads)
            inputs = self.inputs | cachekey.read_values(reads, order.recipe)
            provenance = wheel.Provenance(
                1, self.cache.key(reads), inputs, reads, tuple(sorted(set(work.declared))), work.tools
            )
            made = wheel.finish(raw, scratch / "finished", order.plan, provenance)
            repairs = tuple(self.journal.repairs[earlier:])
            entry = Entry(
                wheelcache.SCHEMA, made.name, files.sha256(made), provenance, repairs, _unrepeatable(order, work)
            )
            self.cache.keep(made, entry)
        return entry

    def _describe(self, entry: Entry, *, cached: bool) -> None:
        self.journal.repairs += [each for each in entry.repairs if each not in self.journal.repairs]
        self.recorder.note(wheel=Wheel(self.cache.path(entry), entry.sha256), unrepeatable=entry.unrepeatable)
        self.recorder.note(cached=cached, inputs=entry.provenance.inputs, tools=entry.provenance.tools)

    def _verify_and_install(self, entry: Entry, *, cached: bool, share: bool) -> None:
        plan, path = self.order.plan, self.cache.path(entry)
        self._describe(entry, cached=cached)
        with transaction.exclusive(self.python, self.journal) if self.options.install else nullcontext():
            with self.journal.stage("verify"), loader(self.python, self.scratch, self.journal) as waiting:
                requires = (*wheel.requires(path), *plan.requires)
                extra = dependencies.missing_wheels(
                    wheel.project_name(path), requires, self.pip, self.scratch, reuse=self.options.cache
                )
                staged = stage(path, extra, self.python, self.scratch / "stage")
                self.recorder.note(modules=verify.verify(plan, entry.provenance.declared, staged, waiting))
            if self.options.cache:
                self.cache.publish(entry, share=share)
            if not self.options.install:
                return
            with self.journal.stage("install"):
                if plan.fallback and not self.options.force:  # the project may go by another name than its recipe
                    current.refuse_downgrade(staged.projects[0], plan, self.python, self.scratch, self.journal)
                transaction.install(staged, self.python, lambda: self._check_found(staged))
        self.recorder.note(installed=True, dependencies=tuple("==".join(each.name.split("-")[:2]) for each in extra))

    def _check_found(self, staged: Staged) -> None:
        plan = self.order.plan
        tops = {name.partition(".")[0] for name in (*plan.imports, *self.recorder.record.modules)} & set(
            staged.top_level()
        )
        for name, origin in verify.shadowing(sorted(tops), self.python, self.scratch).items():
            message = f"After the install, Python would still take {name} from {origin}. The install was undone."
            raise InstallError(
                "source-tree-shadows-install", message, "Take that folder off PYTHONPATH, or uninstall that copy."
            )


def _unrepeatable(order: Order, work: Work) -> str | None:
    plan = order.plan
    if plan.mode is Mode.PYTHON:
        return None
    if (
        not plan.accel
        or work.compilation.count("plain")
        or not all(each.accelerators or each.kind == "pch" for each in work.compilation.outcomes)
    ):
        return "some units were compiled with the project's own commands, which hold the build folder's path"
    if order.options.debug_info:
        return "debug information holds the build folder's path"
    if plan.toolkit and numbers(plan.toolkit.version) < (12, 9):
        return f"nvcc {plan.toolkit.version} has no --frandom-seed, so it may give symbols random names"
    return (
        "nvcc's line information holds the times of torch's and CUDA's header files"
        if work.compilation.line_info
        else None
    )
