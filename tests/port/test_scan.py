"""What the scan changes and what it leaves, seen through the patch that `port` gives."""

import re
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from buildkit import api
from buildkit.port.cxx import CxxFile, blank
from buildkit.port.edits import added_includes, edited
from buildkit.port.errors import errors_in
from buildkit.port.store import porting_of
from buildkit.port.table import HELPERS, table
from buildkit.workflows.build.request import BuildRequest
from buildkit.workflows.build.resolve import planned_compile
from tests.support import envs
from tests.support.kit import buildkit, context, git, tool, write

SETUP = "import glob\nfrom torch.utils.cpp_extension import CppExtension\nCppExtension('x', glob.glob('*.cpp'))\n"
TORCH = "#include <torch/extension.h>\n"


@pytest.fixture
def ported(target, tmp_path):
    """Ports these files, applies the patch with git, and gives the ports' ids and a reader of the result."""
    env = target("cpu")

    def port(contents):
        git(tmp_path, "init", "-q")  # the project is a subfolder, where git takes some patches for another's
        folder = write(tmp_path / "project", {"setup.py": SETUP} | contents)
        found = api.port(folder, api.Options(python=env))
        if found.patch:
            (tmp_path / "ports.patch").write_bytes(found.patch)
            git(folder, "apply", tmp_path / "ports.patch")
        return [each.id for each in found.ports], lambda name: (folder / name).read_bytes().decode("latin-1")

    return port


def test_only_code_is_changed(ported):
    kept = '// AT_CHECK(a)\n/* AT_CHECK\n */ auto s = "\\" AT_CHECK", r = R"x(" AT_CHECK )x"; int MY_AT_CHECK = 1\'0;\n'
    code = 'void f() { char q = \'"\'; AT_CHECK(a, "b"); }\n#define D(x) AT_DISPATCH_ALL_TYPES_AND(at::kHalf, \\\n x[0]'
    ids, read = ported({"a.cpp": f'{TORCH}{kept}{code}.type(), "x.type(), ", g(x.type(), 1))'})
    assert ids == ["dispatch-scalar-type", "at-check"]
    new = code.replace("AT_CHECK", "TORCH_CHECK")
    assert read("a.cpp") == f'{TORCH}{kept}{new}.scalar_type(), "x.type(), ", g(x.type(), 1))'


@pytest.mark.parametrize(
    "own",
    [
        "#ifndef AT_CHECK\n#define AT_CHECK TORCH_CHECK\n#endif\nvoid f() { AT_CHECK(1); }",
        "#ifndef TORCH_CHECK\n#define TORCH_CHECK AT_CHECK\n#endif",
        "#if TORCH_VERSION_MAJOR < 2\n#include <TH/TH.h>\nvoid f() { AT_CHECK(1); }\n#endif",
        "#if 0\nvoid f() { AT_CHECK(1); }\n#endif\n#ifdef _MSC_VER\nvoid f() { AT_CHECK(1); }\n#endif",
        "template <typename T>\ninline T THCCeilDiv(T a, T b) { return a; }\nint x = THCCeilDiv(1, 2);",
        'struct S { at::ScalarType type() const; };\nvoid f(S s) { AT_DISPATCH_ALL_TYPES(s.type(), "f", g); }',
        "#include <TH/THOwn.h>\n#include <cfloat>\nfloat x = FLT_MAX; uint32_t y; std::vector<int> z;",
        "#if __has_include(<TH/TH.h>)\n#define OLD\n#endif\n#ifdef OLD\n#include <TH/TH.h>\n#endif",
        "namespace own { template <typename T> T lerp(T a, T b, T c) { return a; } }",
        "float3 lerp(float3 a, float3 b, float c) { return {lerp(a.x, b.x, c)}; }",
    ],
)
def test_a_project_keeps_its_own_guard_or_definition(ported, own):
    assert ported({"a.cpp": '#include "own.h"\n', "own.h": TORCH + own, "include/TH/THOwn.h": ""})[0] == []


def test_one_units_own_definition_is_not_anothers(ported):
    use = '#include <TH/TH.h>\nvoid f() { THError("no"); }\n'
    _, read = ported({"a.cpp": f"#define THError(x) abort()\n{use}", "b.cpp": use})
    assert 'THError("no")' in read("a.cpp") and 'BUILDKIT_ERROR("no")' in read("b.cpp")
    assert "THError" not in read("buildkit_compat/TH/TH.h")


@pytest.mark.parametrize(
    ("contents", "port", "changed"),
    [
        ({"a.cpp": "void f(int n) { if (n > 0 && THCCeilDiv(n, 64) > 1) {} }"}, "thc-rounding", "a.cpp"),
        ({"a.cpp": "float lerp(float, float, float);\nvoid f() { o = w * lerp(a, b, t); }"}, "own-lerp", "a.cpp"),
        ({"a.cpp": '#include "a.h"\n#include <cfloat>\n', "a.h": "float x = FLT_MAX;"}, "standard-includes", "a.h"),
        ({"a.cpp": 'namespace n {\n#include "a.h"\n}', "a.h": "float x = FLT_MAX;"}, "standard-includes", "a.cpp"),
        (
            {"a.cpp": "namespace c10 {\nclass Device;\ntemplate <typename T>\nclass optional;\n}"},
            "c10-optional",
            "a.cpp",
        ),
        ({"a.cpp": "#include <iostream>\nstd::ofstream file;"}, "standard-includes", "a.cpp"),
        ({"a.cpp": '#include "核/a.h"', "核/a.h": "AT_CHECK(1)"}, "at-check", "核/a.h"),
        ({"a.py": "if TORCH_MAJOR == 0:\n    pass\nelse:\n    from torch._six import inf"}, "torch-six", "a.py"),
        ({"a.py": "import torch._six as six\nfrom numpy import a" + f", \\\n{' ' * 30}b" * 9}, "torch-six", "a.py"),
    ],
)
def test_places_that_are_easy_to_miss(ported, contents, port, changed):
    ids, read = ported(contents)
    assert ids == [port] and [name for name in contents if read(name).encode("latin-1") != contents[name].encode()] == [
        changed
    ]


@pytest.mark.parametrize(
    ("error", "header"),
    [
        ("variable ‘std::ofstream file’ has initializer but incomplete type", "fstream"),
        ('namespace "at::cuda" has no member "getCurrentCUDAStream"', "ATen/cuda/CUDAContext.h"),
        ("‘parallel_for’ is not a member of ‘at’", "ATen/Parallel.h"),
    ],
)
def test_an_error_names_the_header(error, header, target, tmp_path):
    code = "#if OWN_VERSION\nstd::ofstream file; at::cuda::getCurrentCUDAStream(); at::parallel_for();\n#endif"
    request = BuildRequest(
        str(write(tmp_path / "old", {"setup.py": SETUP, "a.cpp": code})), api.Options(python=target("cpu"))
    )
    wanted = planned_compile(request, context())
    errors = tuple(each.text for each in errors_in([f"a.cpp:2:1: error: {error}"]))
    ported = porting_of(wanted.spec, wanted.source, wanted.context, errors).texts["a.cpp"]
    assert not wanted.spec.porting.ports and re.findall("<(.*)>", ported) == [header]


def test_a_patched_source_needs_no_more(ported):
    old = "#include <TH/TH.h>\nTHCState* s; auto z = at::zeros(x.type(), {1}); void f() { THError(); }"
    assert len(ported({"a.cpp": old})[0]) == 4 and ported({})[0] == []


def test_a_linked_header_is_ported_where_it_is(ported, tmp_path):
    (write(tmp_path / "project", {"real/b.h": "AT_CHECK"}) / "a.h").symlink_to("real/b.h")
    assert ported({"a.cpp": '#include "a.h"'})[1]("real/b.h") == "TORCH_CHECK"


@pytest.mark.parametrize(
    "table", ["project = 3", "project.dependencies = 3", "project.dependencies = ['a; os_name ~= \"x\"']"]
)
def test_odd_metadata_is_left_to_the_build(ported, table):
    assert ported({"pyproject.toml": table, "setup.py": SETUP + "x = " + "+".join(["'a'"] * 1200)})[0] == []


def test_files_keep_their_bytes(ported):
    text = b"\xef\xbb\xbf#include <cstddef>\r\n\r\n// " + "注释".encode("gbk") + b"\r\nfloat x = FLT_MAX;"
    ids, read = ported({"中 文.cpp": text})
    assert ids == ["standard-includes"]
    assert read("中 文.cpp").encode("latin-1") == text.replace(b"\r\n\r\n", b"\r\n#include <float.h>\r\n")


def test_a_template_named_lerp_is_not_passed_over(ported):
    own = "#include <math.h>\ntemplate <typename T> T lerp(T t, T a, T b);\nauto x = lerp(1.f, 2.f, t.lerp(std::lerp));"
    own = f"using namespace std;\n{own}"
    assert ported({"a.cpp": own})[1]("a.cpp") == own.replace(" lerp", " own_lerp")


@pytest.mark.parametrize("shown", ['extern "C" float lerp(float, float, float);', "EXPORT(lerp)"])
def test_a_lerp_whose_name_shows_is_never_renamed(ported, shown):
    assert ported({"a.cpp": f"using namespace std;\nfloat lerp(float a, float b, float t);\n{shown}"})[0] == []


def test_the_projects_lerp_keeps_its_name_and_its_result(ported, tmp_path):
    code = "#include <math.h>\n#include <cstdio>\nfloat lerp(float t, float a, float b) { return a + t * (b - a); }\n"
    code += '#define SHOW(f) printf("%s %g ", #f, f(.5f, 2.f, 4.f))\nint main() { SHOW(lerp); SHOW(std::lerp); }'
    assert ported({"a.cpp": code})[0] == ["own-lerp"]
    subprocess.run([tool("g++"), "-std=c++20", "a.cpp"], cwd=tmp_path / "project", check=True)
    assert subprocess.check_output([tmp_path / "project/a.out"]) == b"lerp 3 std::lerp 6.5 "


def test_a_moved_header_and_a_missing_library(ported):
    ids, read = ported({"a.cpp": "#include <ATen/SparseTensorUtils.h>\n", "setup.py": f"{SETUP}l = ['nvToolsExt']"})
    assert ids == ["moved-headers"]  # with no toolkit, nothing is known of NVTX
    assert "<ATen/native/SparseTensorUtils.h>" in read("buildkit_compat/ATen/SparseTensorUtils.h")


OLD_PYTHON = """import collections, math
import numpy as xp, torch
from collections import (Sequence as S,
    OrderedDict)
from torch._six import container_abcs, inf, int_classes, string_classes as text
try:
    from torch._six import nan
except ImportError:
    nan = "own"
def f(int):  # xp.float
    return "xp.float", xp.int, xp.float, xp.float32, xp.Inf
if torch._six.PY3:
    assert f(0) == ("xp.float", type(1), float, xp.float32, math.inf) and (inf, nan) == (math.inf, "own")
    assert (S, collections.Mapping, text) == (container_abcs.Sequence, container_abcs.Mapping, (str, bytes))
    print(int_classes.__name__, OrderedDict.__name__, __import__("sys")._getframe().f_lineno)
"""


def test_python_renames(ported, tmp_path):
    ids, read = ported({"pkg/__init__.py": OLD_PYTHON, "pkg/two.py": "print 'np.float', np.float", "a.cpp": ""})
    assert set(ids) == {"torch-six", "numpy-aliases", "numpy-2-names", "collections-abc"}
    assert "# xp.float" in read("pkg/__init__.py") and "    from torch._six import nan" in read("pkg/__init__.py")
    said = subprocess.check_output([envs.stack("cpu") / "bin/python", tmp_path / "project/pkg/__init__.py"])
    assert said.split() == [b"int", b"OrderedDict", b"15"]


def test_pkg_resources_goes_only_with_its_last_use(ported, tmp_path):
    version = "import os, pkg_resources\nprint(pkg_resources.get_distribution('numpy').version, os.sep)\n"
    other = "import pkg_resources\npkg_resources.get_distribution('numpy>9')\n"
    ids, read = ported({"a.py": version, "b.py": other, "c.py": f"{version}pkg_resources.require", "setup.py": version})
    assert ids == ["pkg-resources"] and (read("b.py"), read("setup.py")) == (other, version)
    assert read("c.py") == f"{version}pkg_resources.require"
    said = subprocess.check_output([envs.stack("cpu") / "bin/python", tmp_path / "project/a.py"], text=True)
    assert re.fullmatch(r"[\d.]+ /\n", said)


OLD_AND_NEW = {
    "attributes.py": "import pkg_resources\nd = pkg_resources.get_distribution('numpy')\n"
    "print(d.project_name, d.key, str(d) == f'numpy {d.version}', d.location.endswith('site-packages'))",
    "star.py": "from helper import *\nimport numpy as np\nprint(np.int(2.5), f'{np.int(3.5)}', f\"{np.float(1)}\")",
    "gbk.py": "# coding: gbk\nimport numpy as np\ns = '中文'; print(np.int(3.5))".encode("gbk"),
    "unpatched.py": "import numpy as np\nprint(np.complex.__name__, f'{np.complex(1)}')",
    "patched.py": "import patching, numpy as np\nprint(np.complex.__name__)",
    "sums.py": "from torch._utils import _accumulate\nprint(list(_accumulate([1, 2, 3])))",
    "fetch.py": "import os, tempfile\nfrom torch import hub\ncopy = tempfile.mkdtemp() + '/copy'\n"
    "hub._download_url_to_file('file://' + os.path.abspath(__file__), copy, None, False)\nprint(open(copy).read(9))",
    "abi.py": "from torch.utils import cpp_extension as tools\nprint(tools.check_compiler_abi_compatibility('g++'))",
}


@pytest.mark.long
@pytest.mark.heavy
def test_ported_python_answers_as_it_did_on_the_old_releases(ported, tmp_path):
    helpers = {"helper.py": "def int(x): return 'own'", "patching.py": "import numpy\nnumpy.complex = numpy.complex64"}
    old = write(tmp_path / "old", OLD_AND_NEW | helpers)
    ported(OLD_AND_NEW | helpers)
    for name in OLD_AND_NEW:
        then = subprocess.check_output([envs.stack("cuda9") / "bin/python", old / name])
        now = subprocess.check_output([envs.stack("cpu") / "bin/python", tmp_path / "project" / name])
        assert now.splitlines()[-1] == then.splitlines()[-1], name


def test_a_name_that_the_package_sets_for_itself_is_not_ported(ported):
    sets, uses = "import numpy as np\nnp.float = float", "import numpy as np\nnp.float(1)"
    assert ported({"pkg/__init__.py": sets, "pkg/sub/a.py": uses})[0] == []


def test_a_distribution_that_is_asked_for_more_is_not_ported(ported):
    code = "from pkg_resources import get_distribution\nnew = get_distribution('numpy').parsed_version.major > 1"
    assert ported({"a.py": code})[0] == []


def test_the_paths_of_cuda_are_asked_for_by_name(ported):
    ids, read = ported({"setup.py": f"{SETUP}a = include_paths(cuda=use), library_paths(True), include_paths(kind)"})
    assert ids == ["paths-device-type"]
    assert read("setup.py").endswith(
        'include_paths("cuda" if use else "cpu"), library_paths("cuda" if True else "cpu"), include_paths(kind)'
    )


def test_the_scan_searches_each_file_once_for_a_definition(ported, monkeypatch):
    headers = {f"h{at}.h": "void f() { AT_CHECK(1); }" for at in range(30)}
    units = {f"u{at}.cpp": "".join(f'#include "{name}"\n' for name in headers) for at in range(10)}
    searches, find = [], CxxFile.find
    monkeypatch.setattr(CxxFile, "find", lambda file, *words: searches.append((file, words)) or find(file, *words))
    assert ported(headers | units)[0] == ["at-check"] and len(searches) == len(set(searches))


def test_setup_py_reads_its_version_without_locals():
    rule = next(each for each in table().ports if each.id == "exec-into-locals")
    script = "def version():\n    with open('v.py') as f:\n        exec(compile(f.read(), 'v', 'exec'))\n"
    found = re.search(rule.find, script := script + "    return locals()['__version__']\n")
    space = {"open": lambda _: __import__("io").StringIO("__version__ = '1.3'")}
    exec(script.replace(found["old"], rule.becomes.format(**found.groupdict())), space)
    assert space["version"]() == "1.3"


PIECES = ["", "// a", "int a();", "#include <cstddef>", "#include <cstddef> /* a\n b */", "#define A \\\n 1", "USE"]
LINES = st.recursive(
    st.lists(st.sampled_from(PIECES), max_size=3).map("\n".join),
    lambda inner: st.one_of(
        st.tuples(st.sampled_from(["#ifdef ON", "#ifdef OFF"]), inner, st.just("#else"), inner, st.just("#endif")),
        st.tuples(st.just("namespace n {"), inner, st.just("}")),
        st.tuples(inner, st.just("USE"), inner),
    ).map("\n".join),
    max_leaves=5,
)


@given(LINES, st.sampled_from(["\n", "\r\n"]))
def test_an_added_include_is_seen_in_time_and_moves_no_line(text, end):
    lines = [line.replace("USE", f"USE({at}, __LINE__, FLT_RADIX);") for at, line in enumerate(text.split("\n"), 1)]
    file = CxxFile("a.cpp", end.join([*lines, f"USE({len(lines) + 1}, __LINE__, FLT_RADIX);"]))
    edits = added_includes(file, [(each.start(), "<float.h>") for each in re.finditer("USE", file.text)])
    argv = [tool("g++"), "-E", "-P", "-DON", "-xc++", "-"]
    seen = re.findall(
        r"USE\((\d+), (\d+), (\w+)\)", subprocess.check_output(argv, input=edited(file.text, edits), text=True)
    )
    assert seen and all(written == counted and radix == "2" for written, counted, radix in seen)


@given(st.text("/*\"'\\\n\rR()a1", max_size=30))
def test_blanking_moves_nothing(text):
    assert [each == "\n" for each in blank(text)] == [each == "\n" for each in text]


def test_the_table_is_whole():
    assert all((HELPERS / rule.helper).is_file() for rule in table().ports if rule.helper)
    assert len({rule.id for rule in table().ports}) == len(table().ports)
    searching = [rule for rule in (*table().ports, *table().obstacles) if rule.find and rule.language.value != "setup"]
    assert all(rule.mentions for rule in searching)
    releases = (HELPERS.parent / "torch.toml").read_text()
    for rule in (each for each in table().obstacles if each.advise):
        flag, version = rule.advise.split()
        assert (f'torch = "{version}"' if flag == "--torch" else f"cu{version.replace('.', '')}") in releases


@pytest.mark.slow
def test_the_command_prints_only_the_patch(target, tmp_path):
    words = ["port", write(tmp_path / "old", {"setup.py": SETUP, "a.cpp": "AT_CHECK\n"}), "--python", target("cpu")]
    ran = buildkit(*words)
    assert ran.out.startswith("--- a/a.cpp\n") and ran.out.endswith("+TORCH_CHECK\n")
    assert "at-check: " in ran.err and "a.cpp:1" in ran.err
    said = buildkit(*words, "--json", "--out", tmp_path / "a.patch").json
    assert said["patch"] == ran.out == (tmp_path / "a.patch").read_text() and said["ports"][0]["places"] == ["a.cpp:1"]
    assert "is no patch" in buildkit(*words, "--out", tmp_path / "old/a.cpp", code=2).err
    assert buildkit("port", "example", *words[2:]).out == ""
