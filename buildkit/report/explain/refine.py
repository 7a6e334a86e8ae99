"""Telling apart the causes that share a wording, by the numbers in the log or by this machine's facts."""

from collections.abc import Callable

from buildkit.base.text import dotted, numbers
from buildkit.model.cuda_tables import cuda_release
from buildkit.model.facts import Facts, toolkits_by_fit
from buildkit.plan import rules

GetFacts = Callable[[], Facts | None]  # called only when the log leaves a question open


def refine(id: str, found: dict[str, str], logged_nvcc: str | None, get_facts: GetFacts) -> tuple[str, str]:
    """The cause's id, and a sentence of detail."""
    if "arch" in found:
        return _unknown_architecture(found["arch"], logged_nvcc, get_facts)
    if "torch" in found:
        return _version_mismatch(found.get("nvcc") or logged_nvcc, found["torch"], get_facts)
    return id, ""


def toolkit_by_hand(logged_cuda: str | None, get_facts: GetFacts) -> str | None:
    """The fix where torch's CUDA is too old to be fetched. The log's word for that version counts first."""
    facts = None if logged_cuda and numbers(logged_cuda) >= numbers(rules.OLDEST_FETCHABLE_CUDA) else get_facts()
    cuda = dotted(logged_cuda or (facts and facts.torch and facts.torch.cuda) or "")
    if not cuda or numbers(cuda) >= numbers(rules.OLDEST_FETCHABLE_CUDA):
        return None
    other = "move to a newer torch: `buildkit advise`"
    if numbers(cuda)[0] == numbers(rules.OLDEST_FETCHABLE_CUDA)[0]:
        other = "take the nearest that can be fetched: `buildkit build NAME --provision --allow-minor-mismatch`"
    system, torch = (facts.python.system, facts.torch) if facts else ("linux", None)
    return f"Install {rules.manual_install(cuda, system, torch)}. Or {other}."


def _version_mismatch(nvcc: str | None, torch: str, get_facts: GetFacts) -> tuple[str, str]:
    facts = None if nvcc else get_facts()
    if facts and facts.toolkits and facts.torch and dotted(facts.torch.cuda or "") == torch:
        nvcc = dotted(facts.toolkits[0].version)
    if not nvcc or nvcc == torch:  # torch itself refuses only a major difference, and in other words
        detail = f"torch was built with CUDA {torch}. The log lacks nvcc's version, so the major may differ too."
        return "cuda-minor-mismatch", detail
    kind = "minor" if numbers(nvcc)[0] == numbers(torch)[0] else "major"
    return f"cuda-{kind}-mismatch", f"nvcc is {nvcc}, and torch was built with CUDA {torch}."


def _unknown_architecture(arch: str, nvcc: str | None, get_facts: GetFacts) -> tuple[str, str]:
    level = (int(arch[:-1] or 0), int(arch[-1]))
    known = release.archs if nvcc and (release := cuda_release(nvcc)) else ()
    if known and f"{level[0]}.{level[1]}" not in known:
        dropped = level < numbers(known[0]) or (level == (10, 1) and "11.0" in known)
    else:  # any nvcc since 2017 knows 7.2 and below, unless it has dropped them
        dropped = level <= (7, 2)
    detail = f"The architecture is {level[0]}.{level[1]}" + (f", and nvcc is {nvcc}." if nvcc else ".")
    if not nvcc and (facts := get_facts()) and facts.toolkits:
        toolkit = toolkits_by_fit(facts.toolkits, facts.torch)[0] if facts.torch else facts.toolkits[0]
        detail += f" This machine's nvcc {dotted(toolkit.version)} knows {' '.join(toolkit.archs)}."
    return "arch-dropped-by-nvcc" if dropped else "nvcc-too-old-for-gpu", detail
