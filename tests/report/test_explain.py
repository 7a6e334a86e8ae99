import io
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from buildkit.base.events import Journal
from buildkit.base.schema import parse_toml
from buildkit.report.explain import logfile, signatures
from buildkit.report.explain.causes import explain_log
from tests.support.kit import buildkit
from tests.support.standins import facts

MESSAGES = parse_toml(Path(__file__).with_name("messages.toml").read_text(encoding="utf-8"))
CLOSING = (
    "ninja: build stopped: subcommand failed.\nCalledProcessError: "
    "Command '['ninja', '-v']' returned non-zero exit status 1.\n"
)


def causes(text, encoding="utf-8", machine=None):
    return explain_log(io.BytesIO(text.encode(encoding)), lambda: machine).causes


def test_every_cause_has_a_message_to_test_it_with():
    assert {entry.id for entry in signatures.table().causes} == set(MESSAGES)


@pytest.mark.parametrize("id", MESSAGES)
def test_each_cause_is_found_amid_noise(id):
    found = causes(f"running build_ext\n{MESSAGES[id]}\n{CLOSING}")
    assert found[0].id == id and found[0].fix and found[0].line in MESSAGES[id]


@pytest.mark.parametrize("source", sorted(signatures.table().patterns()))
def test_each_pattern_can_be_searched_for_quickly(source):
    pattern = signatures.Pattern(source)
    assert all(len(anchor.encode()) >= 4 for anchor in pattern.anchors)
    assert not re.search("[A-Z]", re.sub(r"\\.|\(\?P", "", source))


@pytest.mark.parametrize(
    ("text", "id"),
    [
        (
            (
                "release 9.0\nCuda compilation tools, release 9.0, "
                "V9.0.176\nPytorch binaries were compiled with Cuda 10.2."
            ),
            "cuda-major-mismatch",
        ),
        (
            "The detected CUDA version (11.8) mismatches the version that was used to compile\nPyTorch (11.7).",
            "cuda-minor-mismatch",
        ),
        (
            "Cuda compilation tools, release 8.0, V8.0.61\nnvcc fatal : Unsupported gpu architecture 'compute_70'",
            "nvcc-too-old-for-gpu",
        ),
        ("nvcc fatal : Unsupported gpu architecture 'compute_70'", "arch-dropped-by-nvcc"),
        ("torch.__version__ = 2.1.0+cpu\nOSError: CUDA_HOME environment variable is not set.", "cpu-only-torch"),
        ("ImportError: DLL load failed while importing _ext: 找不到指定的程序。", "torch-binary-mismatch"),
        ("    from torch._C import *\nImportError: DLL load failed: 找不到指定的模块。", "windows-runtime-dll-missing"),
        ("a.cu:1:10: 致命错误：cusparse.h：没有那个文件或目录", "cuda-headers-incomplete"),
        (
            (
                "\x1b[01ma.c:1:10:\x1b[m \x1b[01;31m\x1b[Kfatal error: "
                "\x1b[m\x1b[KPython.h: Datei oder Verzeichnis nicht gefunden"
            ),
            "python-headers-missing",
        ),
        ('The "freeze_support()" line can be omitted', "multiprocessing-main-guard"),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "gbk", "utf-16"])
def test_other_wordings_and_encodings(text, id, encoding):
    assert causes(text.replace("\n", "\r\n"), encoding)[0].id == id


@pytest.mark.parametrize(
    "text",
    [
        "",
        "a.cu(12): error: expected a ';'\n" + CLOSING,
        MESSAGES["pip-global-option-removed"] + "\nValueError: something else",
        "a.cpp:9:3: error: 'helpr' was not declared in this scope\na.cpp:12:7: error: 'frob' is not a member of 'at'",
        "AttributeError: module 'numpy' has no attribute 'arary'",
        'a.cu(3): error: no instance of overloaded function "atomicAdd" matches\n argument types are: (long *, long)',
        "a.cpp:3:1: error: 'atomicAdd' was not declared in this scope",
        "RuntimeError: CUDA out of memory. Tried to allocate 2.00 GiB",
        "Killed 3 workers",
        "ImportError: a.so: undefined symbol: _ZN6$affe26detail",
    ],
)
def test_unknown_is_better_than_wrong(text):
    assert causes(text) == ()


def test_symbols_are_demangled_and_this_machine_helps():
    assert "torch::jit::parseSchemaOrName" in causes(MESSAGES["torch-binary-mismatch"])[0].message
    silent = "Pytorch binaries were compiled with Cuda 12.8."
    assert causes(silent, machine=facts(nvcc=("13.0.88",)))[0].id == "cuda-major-mismatch"


def test_the_cpu_way_out_is_offered():
    (cause,) = buildkit("explain", "-", "--json", stdin=MESSAGES["cpu-only-torch"].encode()).json["causes"]
    assert all(words in cause["fix"] for words in ('.to("cpu")', ".cpu()", "map_location", "CUDA build"))


@given(st.integers(0, 60), st.integers(200, 900), st.sampled_from(["utf-8", "utf-16"]))
def test_a_message_is_found_wherever_the_pieces_are_cut(lines, piece, encoding):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(logfile, "_PIECE", piece)
        (found,) = causes(
            "compiling 中文 a file\n" * lines + MESSAGES["glibc-too-old-for-wheel"][:90] + "\nmore\n" * 9, encoding
        )
    assert (found.id, found.line_number) == ("glibc-too-old-for-wheel", lines + 1)


def test_buildkits_own_notes_are_never_the_first_error_or_a_cause():
    log = io.BytesIO()
    journal = Journal(log=log)
    journal.note("a.cu needs more headers: a.cu(3): error: incomplete type\nfatal error: cusparse.h: No such file")
    journal.log("b.cu(7): error: expected a ';'")
    found = explain_log(io.BytesIO(log.getvalue()), lambda: None)
    assert (found.first_error, found.causes) == ("b.cu(7): error: expected a ';'", ())


def test_gbk_lines_in_a_utf8_log():
    log = "正在编译\n".encode() + "a.cu:1:10: 致命错误：cusparse.h：没有那个文件或目录\n".encode("gbk")
    assert explain_log(io.BytesIO(log), lambda: None).first_error.endswith("没有那个文件或目录")


def test_a_toolkit_that_cannot_be_fetched_is_not_offered():
    log = "The detected CUDA version (12.1) mismatches the version that was used to compile PyTorch ({})."
    assert "--provision" in causes(log.format("11.8"))[0].fix
    assert "--provision --allow-minor-mismatch" in causes(log.format("11.3"))[0].fix
    for found in (causes(log.format("10.2")), causes("nvcc: not found", machine=facts("1.7.1", "10.2"))):
        assert "CUDA Toolkit 10.2" in found[0].fix and "--provision" not in found[0].fix
