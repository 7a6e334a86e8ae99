"""The receipt, dist-info/buildkit-receipt.json: how an install was asked for, so that it can be asked for again.

Unlike the provenance it is no part of the wheel, since it holds this machine's paths.
"""

from dataclasses import dataclass, field

from buildkit.model.stored.format import FileFormat
from buildkit.model.stored.manifest import Extension

RECEIPT_NAME = "buildkit-receipt.json"


@dataclass(frozen=True)
class Receipt:
    """One install's entry of a buildkit.toml, and what such an entry cannot say."""

    schema: int
    extension: Extension
    variables: dict[str, str] = field(default_factory=dict)  # the user's, which changed the result
    provision: bool = False
    deps: bool = True
    cuda_home: str | None = None
    torch: str = ""  # with which it was verified
    private_variables: tuple[str, ...] = ()  # that were set and read, but whose values are not kept
    arch_was_implied: bool = False  # by TORCH_CUDA_ARCH_LIST or the GPUs, so another stack may leave some out
    private_digests: dict[str, str] = field(default_factory=dict)  # of those values, salted by the home
    synced: bool = False  # whether a buildkit.toml asked for it
    set_aside: dict[str, str] = field(default_factory=dict)  # each old pin, and the requirement in its place


RECEIPT = FileFormat("receipt", Receipt)
