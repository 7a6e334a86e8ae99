"""A stack is a Python, a torch and a CUDA. These are what it is chosen from, and the choice."""

from dataclasses import dataclass, field
from typing import Literal

from buildkit.base.errors import Notice
from buildkit.model.recipe import Recipe

Part = Literal["python", "torch", "cuda"]


@dataclass(frozen=True)
class Statement:
    """What a repository says, or its code shows, of one part of the stack."""

    part: Part
    versions: str  # a specifier, as in ==1.11.* or >=3.7
    origin: str  # as in: README.md:12


@dataclass(frozen=True)
class Limit:
    """Versions outside which the code cannot be built."""

    part: Part
    versions: str
    why: Notice


@dataclass(frozen=True)
class Wish:
    """All that the code asks of a stack."""

    statements: tuple[Statement, ...] = ()  # the surest first
    limits: tuple[Limit, ...] = ()
    day: str | None = None  # on which it was last changed; None where there is no repository
    day_origin: str = ""
    has_cuda_code: bool = False
    recipes: tuple[tuple[Recipe, tuple[str, ...]], ...] = ()  # those to be built, each with its features


@dataclass(frozen=True)
class Host:
    """The machine that will run the code, what can be had there, and what the user insists on."""

    system: str = "linux"  # as sys.platform
    gpus: tuple[str, ...] = ()  # compute capabilities. None means the CPU
    driver: str | None = None
    toolkits: tuple[str, ...] = ()  # the CUDA versions that are installed
    own_python: str | None = None  # which needs no download
    torch: str | None = None
    variant: str | None = None
    python: str | None = None
    builds: frozenset[tuple[str, str]] | None = None  # each torch and variant to be had, where that is not all
    has_cuda_archives: bool = True  # whether NVIDIA's archives, or a mirror, can be reached
    machine: str = "x86_64"


@dataclass(frozen=True)
class Stack:
    """The choice."""

    python: str
    torch: str
    variant: str  # as in cu121
    cuda: str | None
    reasons: tuple[Notice, ...] = ()


@dataclass(frozen=True)
class Environment:
    """What `setup` has made. It is kept in the environment, and in the record that repeats it."""

    schema: int
    stack: Stack
    archs: tuple[str, ...] = ()
    as_of: str | None = None
    targets: tuple[str, ...] = ()
    has_torch: bool = False  # it is False while the environment is being made
    set_aside: dict[str, str] = field(default_factory=dict)  # each line that could not be met, and what stands for it
    wheels: dict[str, str] = field(default_factory=dict)  # the hash of each project's
