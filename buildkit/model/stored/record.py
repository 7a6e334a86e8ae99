"""The record file, records/ID.json: the keys of `--json`, then every field of RecordFile."""

import json
from dataclasses import dataclass, field
from typing import Literal

from buildkit.base import schema
from buildkit.base.secrets import masked
from buildkit.model.record import Record
from buildkit.model.stored.format import FileFormat
from buildkit.model.stored.recipe import Mode, RecipeFile


@dataclass(frozen=True)
class Notice:
    """The stored form of `Notice`."""

    id: str
    message: str
    fix: str = ""


@dataclass(frozen=True)
class Options:
    """The stored form of `Options`."""

    python: str | None = None
    source: str | None = None
    ref: str | None = None
    mode: Mode | None = None
    features: tuple[str, ...] = ()
    arch: str | None = None
    cuda_home: str | None = None
    provision: bool = False
    allow_minor_mismatch: bool = False
    jobs: int | None = None
    accel: bool = True
    cache: bool = True
    install: bool = True
    out: str | None = None
    offline: bool = False
    force: bool = False
    debug_info: bool = False
    shared_cache: str | None = None
    port: bool = True
    deps: bool = True
    extras: tuple[str, ...] = ()
    editable: bool = False
    keep: bool = False
    setup_flags: tuple[str, ...] = ()
    from_source: bool = False
    scheduler: str | None = None


@dataclass(frozen=True)
class Python:
    """The stored form of `Python`."""

    executable: str
    version: str
    abi: str
    system: str
    machine: str
    prefix: str
    scheme: dict[str, str]
    include: str
    implementation: str = "CPython"
    platform: str = ""
    glibc: str | None = None
    search_path: tuple[str, ...] = ()
    externally_managed: bool = False
    cflags: str = ""
    has_headers: bool = True
    writable: bool = True
    manager: str = "pip"


@dataclass(frozen=True)
class Torch:
    """The stored form of `Torch`."""

    version: str
    cuda: str | None
    path: str
    hip: str | None = None
    git: str | None = None
    cxx11_abi: bool | None = None
    kernels: tuple[str, ...] = ()
    known_archs: tuple[str, ...] = ()
    cxx_standard: int = 11
    default_standard: int = 11
    oldest_gcc: int | None = None
    needs_pkg_resources: bool = False
    libstdcxx: str | None = None
    glibcxx: str | None = None
    cudnn: int | None = None
    cuda_available: bool = False
    cuda_warning: str | None = None


@dataclass(frozen=True)
class Toolkit:
    """The stored form of `Toolkit`."""

    version: str
    home: str
    nvcc: str
    origin: str = "PATH"
    archs: tuple[str, ...] = ()
    include_dirs: tuple[str, ...] = ()
    library_dirs: tuple[str, ...] = ()
    newest_host: dict[str, int] = field(default_factory=dict)
    missing_headers: tuple[str, ...] = ()
    unfilled_headers: tuple[str, ...] = ()
    absent_extras: tuple[str, ...] = ()


@dataclass(frozen=True)
class CudaWheel:
    """The stored form of `CudaWheel`."""

    name: str
    version: str
    major: int
    folder: str


@dataclass(frozen=True)
class Compiler:
    """The stored form of `Compiler`."""

    kind: str
    version: str
    cxx: str
    cc: str
    origin: str = "PATH"
    glibcxx: str | None = None
    glibc: str | None = None
    target: str | None = None


@dataclass(frozen=True)
class FailedTrial:
    """The stored form of `FailedTrial`."""

    nvcc: str
    cxx: str
    error: str


@dataclass(frozen=True)
class Gpu:
    """The stored form of `Gpu`."""

    name: str
    capability: str | None
    visible: bool = True


@dataclass(frozen=True)
class Machine:
    """The stored form of `Machine`."""

    cores: int
    memory: int


@dataclass(frozen=True)
class Facts:
    """The stored form of `Facts`."""

    python: Python
    machine: Machine
    torch: Torch | None = None
    torch_error: str | None = None
    toolkits: tuple[Toolkit, ...] = ()
    bad_toolkits: dict[str, str] = field(default_factory=dict)
    cuda_wheels: tuple[CudaWheel, ...] = ()
    compilers: tuple[Compiler, ...] = ()
    gpus: tuple[Gpu, ...] = ()
    driver: str | None = None
    driver_error: str | None = None
    arch_list: str | None = None
    max_jobs: int | None = None
    compiler_error: str | None = None
    failed_trials: tuple[FailedTrial, ...] = ()


@dataclass(frozen=True)
class Provision:
    """The stored form of `Provision`."""

    cuda: str | None = None
    gcc: tuple[int, ...] = ()


@dataclass(frozen=True)
class Plan:
    """The stored form of `Plan`."""

    name: str
    mode: Mode
    torch: Torch
    fallback: bool = False
    reasons: tuple[Notice, ...] = ()
    loses: str = ""
    warnings: tuple[Notice, ...] = ()
    ref: str | None = None
    ref_reason: str = ""
    toolkit: Toolkit | None = None
    compiler: Compiler | None = None
    provision: Provision | None = None
    minor_mismatch: bool = False
    archs: tuple[str, ...] = ()
    arch_origin: str = ""
    jobs: int = 1
    accel: bool = False
    features: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()
    env: dict[str, str] = field(default_factory=dict)
    modules: tuple[str, ...] = ()
    imports: tuple[str, ...] = ()
    requires: tuple[str, ...] = ()
    submodules: tuple[str, ...] = ()
    revision: str | None = None
    left_out: dict[str, str] = field(default_factory=dict)
    prebuilt: str | None = None


@dataclass(frozen=True)
class Origin:
    """The stored form of `Origin`."""

    kind: Literal["git", "archive", "sdist", "folder"]
    location: str
    ref: str | None = None
    commit: str | None = None
    sha256: str | None = None
    subdirectory: str | None = None


@dataclass(frozen=True)
class Outcome:
    """The stored form of `Outcome`."""

    name: str
    kind: str
    status: str
    accelerators: tuple[str, ...] = ()
    start: float = 0
    seconds: float = 0
    peak_memory: int = 0
    cpu_seconds: float = 0
    worker: str | None = None


@dataclass(frozen=True)
class Compilation:
    """The stored form of `Compilation`."""

    outcomes: tuple[Outcome, ...] = ()
    memory_retries: int = 0
    line_info: bool = False


@dataclass(frozen=True)
class Wheel:
    """The stored form of `Wheel`."""

    path: str
    sha256: str


@dataclass(frozen=True)
class Cause:
    """The stored form of `Cause`."""

    id: str
    message: str
    fix: str
    line: str
    line_number: int


@dataclass(frozen=True)
class Port:
    """The stored form of `Port`."""

    id: str
    message: str
    places: tuple[str, ...]


@dataclass(frozen=True)
class RecordFile:
    """The stored form of a Record."""

    schema: int
    id: str | None
    status: Literal["planned", "succeeded", "failed", "interrupted"]
    target: str
    options: Options
    buildkit: str
    started: str = ""
    seconds: float = 0
    user: str = ""
    host: str = ""
    user_home: str = ""
    recipe: RecipeFile | None = None
    facts: Facts | None = None
    plan: Plan | None = None
    source: Origin | None = None
    inputs: dict[str, str] = field(default_factory=dict)
    tools: tuple[str, ...] = ()
    variables: dict[str, str] = field(default_factory=dict)
    commands: tuple[str, ...] = ()
    timings: dict[str, float] = field(default_factory=dict)
    compilation: Compilation = field(default_factory=Compilation)
    warnings: tuple[Notice, ...] = ()
    repairs: tuple[Notice, ...] = ()
    modules: tuple[str, ...] = ()
    wheel: Wheel | None = None
    unrepeatable: str | None = None
    cached: bool = False
    installed: bool = False
    unchanged: bool = False
    dependencies: tuple[str, ...] = ()
    causes: tuple[Cause, ...] = ()
    error: Notice | None = None
    log: str | None = None
    record: str | None = None
    private_variables: tuple[str, ...] = ()
    ignored_inputs: tuple[str, ...] = ()
    ports: tuple[Port, ...] = ()
    kept: str | None = None
    run_command: str | None = None
    imports: tuple[str, ...] = ()


RECORD = FileFormat("record", RecordFile)


def record_text(record: Record) -> str:
    """What a record's file holds, with secrets masked."""
    stored = schema.plain(schema.convert(record, RecordFile))
    return json.dumps(record.summary() | masked(stored), indent=2) + "\n"
