"""A unit keeps its object from the last build only when nothing that its compiler sees has changed."""

import pytest

from tests.support.kit import build, edit, python_says, script, tiny_project, tool, write

pytestmark = pytest.mark.slow


@pytest.fixture
def answer(target):
    default = target("cpu")

    def built(project, env=default):
        build(project, env)
        return int(python_says(env, "import tiny; print(tiny.answer)"))

    return built


def with_flags(folder, flags, start="", setup=""):
    project = tiny_project(folder, setup=f"import os, sys\n{setup}")
    edit(project / "setup.py", "'other.cpp'])", f"'other.cpp'], extra_compile_args={flags})")
    return write(project, {"module.cpp": start + (project / "module.cpp").read_text()})


def test_a_link_to_a_folder_that_now_leads_elsewhere(answer, tmp_path):
    flags = "['-I' + os.path.abspath(each) for each in ('backend', 'usual')]"
    project = with_flags(tmp_path / "tiny", flags, "#include <config.h>\n")
    write(project, {"usual/config.h": "#define ANSWER 1\n", "v1/other.h": "", "v2/config.h": "#define ANSWER 2\n"})
    (project / "backend").symlink_to("v1")
    assert answer(project) == 1
    (project / "backend").unlink()
    (project / "backend").symlink_to("v2")
    assert answer(project) == 2


@pytest.mark.long
def test_a_compiler_script_inside_the_source(answer, tmp_path):
    project = with_flags(tmp_path / "tiny", "[]", setup="os.environ['CXX'] = os.path.abspath('tools/g++')")
    for number in (1, 2):
        script(project / "tools/g++", f'exec {tool("g++")} -DANSWER={number} "$@"')
        assert answer(project) == number


@pytest.mark.long
def test_a_path_in_a_macro_however_it_is_spelled(answer, target, tmp_path):
    project = with_flags(tmp_path / "tiny", "['-D', 'P=' + sys.prefix]")
    text = "#define TEXT(x) #x\n#define OF(x) TEXT(x)\n#define ANSWER sizeof OF(P)\n"
    write(project, {"module.cpp": text + (project / "module.cpp").read_text()})
    assert answer(project, target("cpu", "a")) + 5 == answer(project, target("cpu", "a_more"))


@pytest.mark.long
def test_a_setuptools_extension_beside_cmake_files_still_follows_its_headers(answer, tmp_path):
    outside = write(tmp_path / "outside", {"far.h": "#define ANSWER 1\n"})
    project = with_flags(tmp_path / "tiny", f"['-I{outside}']", "#include <far.h>\n", setup="TOOL = 'cmake'")
    assert answer(write(project, {"CMakeLists.txt": ""})) == 1
    write(outside, {"far.h": "#define ANSWER 2\n"})
    assert answer(project) == 2
