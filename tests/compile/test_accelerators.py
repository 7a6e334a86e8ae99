"""Each accelerator's decision, on what the real preprocessor makes of real files."""

import os
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from buildkit.compile.accelerators import pch
from buildkit.compile.accelerators.slim import Slimmer
from buildkit.compile.analysis.equivalence import difference
from buildkit.compile.analysis.scanner import Scanner
from buildkit.compile.analysis.statements import statements
from buildkit.compile.analysis.units import Relocator
from buildkit.compile.command import ObservedCommand, ninja_commands
from buildkit.compile.project.environment import ninja_folder
from tests.support import envs
from tests.support.kit import tool, write


def scanner_for(folder, torch_include, python):
    write(folder, {"tmp/.keep": "", "src/.keep": ""})
    return Scanner(folder / "src", Relocator(folder / "src", torch_include, python.include), Path(tool("g++")))


@pytest.fixture
def scanner(tmp_path, own_python):
    """Its stack is the folder `include`."""
    return scanner_for(tmp_path, write(tmp_path / "include", {".keep": ""}), own_python)


def unit(scanner, source, *flags):
    argv = (tool("g++"), "-std=c++20", *flags, "-c", source, "-o", "unit.o")
    command = ObservedCommand(argv, scanner.tree, dict(os.environ))
    return scanner.relocator.unit(0, command, command.arguments)


BASE = "namespace at { struct Tensor { int size() const; operator bool() const; }; }\n"


@pytest.mark.parametrize(
    ("kept", "dropped", "code", "same"),
    [
        ("", "namespace at { int other(Tensor); }", "int f(at::Tensor t) { return t.size(); }", True),
        ("", "namespace at { int size(Tensor); }", "int f(at::Tensor t) { return t.size(); }", True),
        ("", "namespace far { int pick(int); }", "int pick(long); int f() { return pick(1); }", True),
        ("int pick(int);", "int pick(int);", "int f() { return pick(1); }", True),
        (
            "",
            "namespace at { struct Gone {}; bool operator==(Gone, Gone); }",
            "bool f(at::Tensor t) { return t == t; }",
            True,
        ),
        ("", "#define FAST", "#ifdef FAST\nint a;\n#else\nint b;\n#endif", False),
        ("", "#define N 1", "#ifndef N\n#define N 2\n#endif\nint x1 = N;", False),
        (
            "",
            "enum { COUNTED = __COUNTER__ };",
            "#define J(a, b) a##b\n#define K(a, b) J(a, b)\nint f() { return K(x, __COUNTER__); }",
            False,
        ),
        ("", '#define S "a b"', '#ifndef S\n#define S "a  b"\n#endif\nauto s = S;', False),
        ("", "int pick(int);", "int pick(long); int f() { return pick(1); }", False),
        ("", "int pick(int);", "int pick(long); int f(int x) { return x?0:pick(x); }", False),
        (
            "struct Box; int pick(const Box&);",
            "struct Box { Box(int); };",
            "int pick(...); int f() { return pick(1); }",
            False,
        ),
        (
            "struct Box; struct Holder { int put(const Box&); };",
            "struct Box { Box(int); };",
            "template <class T> auto has(T x) -> decltype(Holder().put(x)); char has(...); int n = sizeof(has(1));",
            False,
        ),
        ("", "int (pick)(int);", "int pick(long); int f() { return ::pick(1); }", False),
        (
            "",
            "namespace at { int pick(Tensor); }",
            "template <class T> int pick(T); int f(at::Tensor t) { return pick(t); }",
            False,
        ),
        (
            "namespace at { int pick(long); }",
            "namespace at { int pick(int); }",
            "namespace a = at; int f() { return a::pick(1); }",
            False,
        ),
        (
            "namespace far { int pick(int); }",
            "using namespace far;",
            "int pick(long); int f() { return pick(1); }",
            False,
        ),
        ("namespace far { int pick(int); }", "using far::pick;", "int pick(long); int f() { return pick(1); }", False),
        ("", "namespace at { bool operator==(Tensor, Tensor); }", "bool f(at::Tensor t) { return t == t; }", False),
        (
            "template <class T> struct Is {};",
            "template <> struct Is<at::Tensor> { int a; };",
            "int n = sizeof(Is<at::Tensor>);",
            False,
        ),
        ("struct Late;", "struct Late { int a; };", "template <class T> int f(...); int n = f<Late>();", False),
        ("", "namespace at { enum { N = 2 }; }", "const int N = 1; namespace at { int n = N; }", False),
        ("", "struct Box { Box(int); }; int pick(Box);", "int pick(...); int f() { return pick(1); }", False),
        (
            "namespace std { template <class T> struct hash { hash() = delete; }; }",
            "namespace std { template <> struct hash<at::Tensor> {}; }",
            "int n = __is_constructible(std::hash<at::Tensor>);",
            False,
        ),
        (
            "struct Base {}; struct Leaf; Leaf* make();",
            "struct Middle : Base {}; struct Leaf final : public Middle {};",
            "int pick(Base*); int pick(void*); int f() { return pick(make()); }",
            False,
        ),
        ("struct Base {}; struct Leaf; Leaf* make();", "struct Leaf : Base {};", "void* f() { return make(); }", True),
        (
            "namespace py { struct Leaf; } py::Leaf* make();",
            "namespace py { struct handle {}; struct Leaf : handle {}; }",
            "void* f(int handle) { return make(); }",
            True,
        ),
        (
            "namespace py { struct Leaf; struct handle; } py::Leaf* make();",
            "namespace py { struct handle {}; struct Leaf : handle {}; }",
            "int pick(py::handle*); int pick(void*); int f() { return pick(make()); }",
            False,
        ),
        ("struct Leaf; Leaf* make();", "struct Leaf { ~Leaf(); };", "void f() { delete make(); }", False),
        *(
            (
                "struct Top {}; namespace py { struct Mid : Top {}; }"
                "namespace c { struct Mid {}; struct Leaf; Leaf* make(); }",
                f"namespace c {{ struct Leaf : {base} {{}}; }}",
                "int pick(Top*); int pick(void*); int f() { return pick(c::make()); }",
                base == "Mid",
            )
            for base in ("Mid", "py::Mid")
        ),
        ("struct Leaf; Leaf* make();", "struct Leaf {};", "struct S { S() = delete; void* p = make(); };", True),
        (
            "struct Base {}; typedef Base base; using root = base; struct Leaf; Leaf* make();",
            "struct Leaf : Base {};",
            "int pick(root*); int pick(void*); int f() { return pick(make()); }",
            False,
        ),
        (
            "struct Leaf; typedef Leaf leaf;",
            "struct Base {}; struct Leaf : Base {};",
            "bool f(leaf* a) { return (char*)a; }",
            False,
        ),
        ("int pick(long);", "int pick(int);", "int f(int i) { return i-->pick(1); }", False),
        ("using N = int;", "namespace at { using N = char; }", "namespace at { auto f()->N; }", False),
        ("", "struct Gone {}; int pick(int, Gone = {});", "int pick(long); int f() { return pick(1); }", False),
    ],
)
def test_a_header_may_be_left_out_only_when_the_code_cannot_notice(kept, dropped, code, same, scanner, tmp_path):
    write(scanner.tree, {"a.cpp": f"#include <all.h>\n{code}\n"})
    scans = []
    for rest in ('#include "dropped.h"', ""):
        write(tmp_path / "include", {"all.h": f"{BASE}{kept}\n{rest}\n", "dropped.h": f"{dropped}\n"})
        scans.append(scanner.scan(unit(scanner, "a.cpp", "-I../torch").observed).passes[0])
    assert (difference(*scans) is None) is same


@pytest.mark.parametrize(
    ("between", "same"),
    [
        ("int unrelated;", True),
        ("int n = sizeof(pick(1));", False),
        ("#pragma pack(1)", False),
        ("int helper(int);", False),
        ("bool operator==(at::Tensor, at::Tensor);", False),
        ("namespace far {} using namespace far;", False),
        ("namespace mine { struct A {}; bool operator==(A, A); }", True),
    ],
)
def test_a_header_may_come_later_only_when_the_code_before_it_cannot_tell(between, same, scanner, tmp_path):
    late = "#pragma once\nint pick(int);\nstruct S { char c; int i; };\ninline int call() { return helper(1); }\n"
    write(scanner.tree, {"a.cpp": f"#include <all.h>\n{between}\n#include <late.h>\n"})
    scans = []
    for rest in ("#include <late.h>", ""):
        write(tmp_path / "include", {"all.h": f"char pick(long); int helper(long);\n{rest}\n", "late.h": late})
        scans.append(scanner.scan(unit(scanner, "a.cpp", "-I../torch").observed).passes[0])
    assert (difference(*scans) is None) is same


@pytest.mark.parametrize(
    ("code", "flag"),
    [
        ('asm(R"(.include "a.s")");', "-O1"),
        (r'asm(".INCLUDE\t\"a.s\"");', "-O1"),
        ("int plain;", "-P"),
        ('asm("." "incbin" " a");', "-O1"),
        (r'asm(".include \"" "a.s" "\"");', "-O1"),
    ],
)
def test_a_compile_that_reads_more_than_its_text_shows_is_not_followed(code, flag, scanner):
    write(scanner.tree, {"a.cpp": code, "b.cpp": "struct S { int include; }; int f(S s) { return s.include; }"})
    assert not scanner.scan(unit(scanner, "a.cpp", flag).observed) and scanner.scan(unit(scanner, "b.cpp").observed)


def test_a_compile_that_reads_the_projects_own_precompiled_header_is_not_followed(scanner):
    write(scanner.tree, {"a.cpp": '#include "n.h"\n', "n.h": "int n = 0;", "tuned.h": "int n = 1;"})
    assert scanner.scan(unit(scanner, "a.cpp").observed)
    subprocess.run([tool("g++"), "-std=c++20", "tuned.h", "-o", "n.h.gch"], cwd=scanner.tree, check=True)
    assert not scanner.scan(unit(scanner, "a.cpp").observed)


def test_a_namespaces_attributes_are_part_of_what_a_header_reads(scanner, tmp_path):
    write(scanner.tree, {"a.cpp": "#include <all.h>\nint f(py::object);\n"})
    write(tmp_path / "include", {"all.h": "namespace py MARK { struct object {}; }\n"})
    marks = ("", '__attribute__((visibility("hidden")))')
    scans = [scanner.scan(unit(scanner, "a.cpp", "-I../torch", f"-DMARK={each}").observed).passes[0] for each in marks]
    assert "reads differently" in difference(*scans)


PIECES = [
    "{",
    "}",
    "(",
    ")",
    "<",
    ">",
    ";",
    "=",
    "a",
    "enum",
    "using",
    "typedef",
    "namespace",
    "template",
    "operator",
    '"',
]


@given(st.lists(st.sampled_from(PIECES)).map(" ".join))
def test_any_text_can_be_cut_into_statements(code):
    for each in statements(code):
        assert each.kind and each.names | {name for _, name in each.needed_types} <= set(code.split())


def test_a_header_is_precompiled_only_for_units_that_start_with_it_untouched(scanner, tmp_path):
    big = "#ifdef TUNE\nint tuned;\n#endif\n" + "".join(f"int function_number_{at}(int);\n" for at in range(60_000))
    write(tmp_path / "include", {"big.h": big})
    starts = {
        "a": "",
        "b": "#define MINE 1\n",
        "c": "// a comment\n",
        "tunes": "#define TUNE\n",
        "declares": "int early;\n",
    }
    write(scanner.tree, {f"{name}.cpp": f"{start}#include <big.h>\nint {name};" for name, start in starts.items()})
    units = [unit(scanner, f"{name}.cpp", "-I../torch", f"-DNAME={name}") for name in starts]
    units += [unit(scanner, "a.cpp", "-I../torch", flag) for flag in ("-DTUNE", "-Imore")]
    openings = {each: pch.openings(scanner.scan(each.observed).passes[0]) for each in units}
    chosen = pch.choose_headers({each: pch.starts(each, openings[each], scanner) for each in units})
    assert list(chosen) == units[:3]


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ('cc \'-DA="a b"\' "-DB=\\"x\\"" $in', ("cc", '-DA="a b"', '-DB="x"', "a b.c")),
        ("cc -I$$HOME $in", None),
        ("cc $in && strip $out", None),
        ("FAST=1 cc $in", None),
    ],
)
def test_ninjas_commands_are_taken_only_when_no_shell_is_needed(command, words, tmp_path):
    write(tmp_path, {"build.ninja": f"rule cc\n  command = {command}\nbuild a.o: cc a$ b.c\n"})
    found = ninja_commands(ObservedCommand((str(ninja_folder() / "ninja"),), tmp_path, {}))
    assert (found and found[0].argv) == words


@pytest.mark.slow
def test_slim_headers_keep_what_a_unit_can_notice(tmp_path, own_python, target):
    target("cpu")
    include = envs.site_of(envs.stack("cpu")) / "torch/include"
    scanner = scanner_for(tmp_path, include, own_python)
    slimmer = Slimmer(scanner, tmp_path / "learnt", "torch")

    def choose(code, *flags):
        write(scanner.tree, {"a.cpp": f"#include <torch/extension.h>\n{code}\n"})
        folders = (include, include / "torch/csrc/api/include", own_python.include)
        made = unit(scanner, "a.cpp", *flags, *(f"-I{folder}" for folder in folders))
        return slimmer.choose(made, scanner.scan(made.observed))

    choice = choose("#define OP(x) at::cum##x\nauto f(at::Tensor t) { return OP(sum)(t, 0); }")
    assert "ATen/ops/cumsum.h" in choice.needs.operators and len(choice.needs.operators) < 150
    assert not [path for path in choice.kept.openings[0].paths if "pybind11" in path or "/nn/" in path]
    learnt = set((tmp_path / "learnt").iterdir())
    assert choose("int other;").kept == choice.kept and set((tmp_path / "learnt").iterdir()) == learnt
    binding = 'auto f(std::vector<at::Tensor> t) { return torch::cat(t); } PYBIND11_MODULE(m, m) { m.def("f", &f); }'
    assert choose(binding).needs.parts == {"boxed", "python"}
    choice = choose("torch::nn::Linear layer(1, 1); PYBIND11_MODULE(m, m) {}")
    assert {"stl.h", "pybind.h", "linear.h"} <= {
        Path(path).name for path in choice.kept.openings[0].paths
    }  # the type casters stay
    assert "nn" in choose("#ifdef FORWARD_HAS_DEFAULT_ARGS\nint with_nn;\n#endif").needs.parts
    write(scanner.tree, {"mine/torch/all.h": "int mine;\n#include_next <torch/all.h>\n"})
    assert "own code" in choose("", "-Imine")  # the overlay would hide that header
