"""Where a chosen build of torch is to be had: on the user's indexes, or else on PyTorch's own or its mirror."""

from collections.abc import Iterable
from dataclasses import replace

from buildkit.base.errors import Refusal
from buildkit.base.events import Journal
from buildkit.base.secrets import mask
from buildkit.base.text import numbers
from buildkit.model import torch_table
from buildkit.model.requirements import Need
from buildkit.model.stack import Stack
from buildkit.provide.uv import Uv
from buildkit.source import sdist
from buildkit.source.sdist import Link
from buildkit.target.pip_settings import IndexSettings

MIRROR = "BUILDKIT_TORCH_MIRROR"
_ORIGIN = "the chosen stack"


def builds_on_own_indexes(uv: Uv) -> frozenset[tuple[str, str]]:
    """Each torch and variant of which the user's indexes have a wheel for this system."""
    found = (_build_of("torch", each, uv) for each in _own_links("torch", uv) if _is_for_system(each, uv))
    return frozenset(filter(None, found))


def is_on_torch_index(stack: Stack, uv: Uv) -> bool:
    """Whether PyTorch's index, or its mirror, can be reached and has that build."""
    versions = (each.release_of("torch") for each in _torch_index_links("torch", stack, uv))
    return any(each and numbers(each.public)[:3] == numbers(stack.torch) for each in versions)


def needs_for(stack: Stack, companions: Iterable[str], uv: Uv) -> list[Need]:
    """The very files of torch, and of those of these companions that are to be had in the same build."""
    if not (torch := _located("torch", [stack.torch], stack, uv)):
        where = mask(torch_table.wheel_index(stack.variant, uv.context.env.get(MIRROR)))
        message = f"Neither your indexes nor {where} have torch {stack.torch}+{stack.variant} for this Python."
        raise Refusal("package-unavailable", message, f"Check the network. {MIRROR} names a mirror of PyTorch's index.")
    # Another package may need torchvision later, when only the user's indexes are asked.
    release, names = (
        torch_table.release_of(stack.torch),
        {*companions, *(["torchvision"] if " @ " in torch.line else [])},
    )
    others = (_located(name, release.fitting(name), stack, uv) for name in sorted(names) if release)
    return [torch, *filter(None, others)]


def _located(name: str, versions: list[str], stack: Stack, uv: Uv) -> Need | None:
    def fitting(links: Iterable[Link], labels: tuple[str | None, ...]) -> Link | None:
        usable = [each for each in links if sdist.wheel_rank(each.url, uv.python) < sdist.NO_WHEEL and not each.yanked]
        for version in versions:
            for link in usable:
                if (found := link.release_of(name)) and found.release == numbers(version) and found.local in labels:
                    return link
        return None

    plain = (None,) if _plain_variant(stack.torch, uv) == stack.variant else ()
    if link := fitting(_own_links(name, uv), (stack.variant, *plain)):
        return Need(f"{name}==={link.release_of(name)}", _ORIGIN)
    if link := fitting(_torch_index_links(name, stack, uv), (stack.variant, None)):
        return Need(f"{name} @ {link.url}" + (f"#sha256={link.sha256}" if link.sha256 else ""), _ORIGIN)
    return None


def _own_links(name: str, uv: Uv) -> list[Link]:
    return sdist.listed(name, uv.places(), uv.context)[0]


def _torch_index_links(name: str, stack: Stack, uv: Uv) -> list[Link]:
    """A mirror may be an index, or a plain folder of files."""
    mirror = uv.context.env.get(MIRROR)
    index = torch_table.wheel_index(stack.variant, mirror)
    if uv.context.offline and index.startswith("http"):
        return []
    settings = IndexSettings((index,), (f"{index}/",) if mirror else (), replace(uv.settings.access, is_optional=True))
    links = sdist.listed(name, settings, replace(uv.context, journal=Journal()))[0]
    return [replace(each, url=settings.with_login(each.url)) for each in links]


def _plain_variant(torch: str, uv: Uv) -> str:
    """The build that a wheel with no label is."""
    if uv.python.system != "linux":
        return "cpu"
    return (torch_table.release_of(torch) or torch_table.like_the_newest(torch)).default


def _build_of(name: str, link: Link, uv: Uv) -> tuple[str, str] | None:
    version = link.release_of(name)
    return (version.base_version, version.local or _plain_variant(version.base_version, uv)) if version else None


def _is_for_system(link: Link, uv: Uv) -> bool:
    platform = sdist.file_name(link.url).rpartition("-")[2]
    system = {"win32": "win", "darwin": "macosx"}.get(uv.python.system, "linux")
    return system in platform and uv.python.machine.lower() in platform and not link.yanked
