import codecs

import pytest
from hypothesis import given
from hypothesis import strategies as st

from buildkit.base import schema
from buildkit.base.errors import InputError
from buildkit.model.options import Mode
from buildkit.model.recipe import Location, Recipe
from buildkit.source.recipes import catalogue
from buildkit.source.recipes.draft import draft
from buildkit.source.recipes.lookup import in_dependency_order
from tests.support.kit import EXAMPLE, PROJECTS, buildkit, write

GOOD = 'schema = 1\nname = "mine"\nsummary = "算子"\n[source]\nsdist = "mine"\n[modes.full]\nmodules = ["mine_C"]\n'


@pytest.mark.parametrize("name", catalogue.known({}))
def test_shipped_recipes_load_and_survive_being_written(name, tmp_path):
    recipe = catalogue.load(catalogue.find(name, {}))
    assert recipe.name == name
    assert catalogue.load(write(tmp_path, {"copy.toml": catalogue.to_toml(recipe)}) / "copy.toml") == recipe


@pytest.mark.parametrize(
    "saved",
    [
        codecs.BOM_UTF8 + GOOD.encode(),
        GOOD.replace("\n", "\r\n").encode(),
        GOOD.encode("utf-16"),
        GOOD.encode("utf-16-le"),
        GOOD.encode("gbk"),
        GOOD.replace(" ", "\u00a0").encode(),  # pasted from a web page
        GOOD.replace("modes.full", "Modes.FULL").replace("name", "Name").encode(),
    ],
)
def test_files_as_people_save_them(saved, tmp_path):
    write(tmp_path, {"a.toml": GOOD, "配方 b.toml": saved})
    assert catalogue.load(tmp_path / "配方 b.toml") == catalogue.load(tmp_path / "a.toml")


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("modules", "moduels", ["modes.full.moduels", "Did you mean 'modules'"]),
        ("modes.full", "modes.ful", ["modes.ful", "Did you mean 'full'"]),
        ('["mine_C"]', '"mine_C"', ["modes.full.modules", "list"]),
        ('["mine_C"]', '["rm -rf"]', ["module name"]),
        ("schema = 1", "schema = 2", ["format 2", "Upgrade"]),
        ("schema = 1", 'schema = "1"', ["whole number"]),
        ("schema = 1", "", ["schema = 1"]),
        ("schema = 1", 'schema = 1\nfallback = "python"', ["fallback", "[modes.python]"]),
        ('sdist = "mine"', "", ["source"]),
        ('"mine"', "mine", ["line 2"]),
        (
            "[source]",
            '[[patches]]\nfile = "../x"\nfind = "a"\nreplace = ""\nreason = ""\n[source]',
            ["inside the source"],
        ),
    ],
)
def test_an_error_names_the_file_the_key_and_the_near_miss(old, new, words, tmp_path):
    path = write(tmp_path, {"bad.toml": GOOD.replace(old, new, 1)}) / "bad.toml"
    said = buildkit("recipes", "check", path, code=2).said
    assert all(word in said for word in [str(path), *words]), said


def test_an_oversized_recipe_is_refused(tmp_path):
    with pytest.raises(InputError, match="limit"):
        catalogue.load(write(tmp_path, {"big.toml": GOOD + "#" * schema.MAX_TOML}) / "big.toml")


KEYS = st.sampled_from(["schema", "name", "source", "modes", "full", "env", "modules", "revisions", "ref", "x"])


@given(
    st.recursive(
        st.none() | st.booleans() | st.integers() | KEYS, lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner)
    )
)
def test_any_value_is_a_recipe_or_a_clear_error(value):
    document = {"schema": 1, "name": "a", "source": {"sdist": "a"}, "modes": {"full": value}}
    try:
        recipe = schema.Reader("file", "recipe").read(Recipe, document)
    except InputError as error:
        assert "modes.full" in error.message
    else:
        assert recipe.best_mode is Mode.FULL


def test_listing_showing_and_added_folders(tmp_path):
    env = {"BUILDKIT_RECIPES": write(tmp_path / "more", {"mine.toml": GOOD, "broken.toml": "="})}
    listed = buildkit("recipes", "--json", env=env)
    assert {"apex", "mine"} < {each["name"] for each in listed.json["recipes"]} and "broken.toml" in listed.err
    assert "--cuda_ext" in buildkit("recipes", "show", "APEX").out
    assert "Did you mean 'torch-scatter'" in buildkit("build", "torch-scater", code=2).err


def test_dependency_order():
    assert in_dependency_order(["torch-sparse", "apex", "torch_scatter"], {}) == [
        "torch_scatter",
        "torch-sparse",
        "apex",
    ]


@pytest.mark.parametrize(
    ("cmake", "modes"),
    [
        ("project(a LANGUAGES CXX CUDA)", ["full"]),
        ("file(GLOB all src/*.cu)\nadd_library(a ${all})", ["full"]),
        ("check_language(CUDA)\nif(CMAKE_CUDA_COMPILER)\nenable_language(CUDA)\nendif()", ["full", "cpp"]),
        ("# enable_language(CUDA)\nfile(GLOB texts src/*.cu)\nadd_library(a ${text})", ["cpp"]),
    ],
)
def test_whether_cmake_compiles_kernels(cmake, modes, tmp_path):
    write(tmp_path, {"pyproject.toml": "# scikit-build\n[tool.scikit-build]", "CMakeLists.txt": cmake, "src/a.cu": ""})
    assert [each.value for each in draft(tmp_path, Location(), "a").modes] == modes


def test_a_switch_is_known_by_the_variable_that_holds_it(tmp_path):
    script = "cuda_ext = os.getenv('OWN_EXT')\nif cuda_ext == 'True':\n    CUDAExtension('a', ['a.cu'])"
    drafted = draft(write(tmp_path, {"setup.py": script, "a.cu": ""}), Location(), "a")
    assert drafted.modes[Mode.FULL].env["OWN_EXT"] == "True"


def test_drafting(tmp_path):
    buildkit("recipes", "new", EXAMPLE, "--out", tmp_path / "draft.toml")
    drafted = catalogue.load(tmp_path / "draft.toml")
    assert drafted.name == "buildkit-example"
    assert drafted.modes[Mode.FULL].modules == ("buildkit_example._cpu", "buildkit_example._cuda")
    assert (
        buildkit("recipes", "new", PROJECTS / "apex", "--json").json["recipe"]["modes"]["full"]["env"]["FORCE_CUDA"]
        == "1"
    )
    buildkit("recipes", "new", EXAMPLE, "--out", tmp_path / "draft.toml", code=2)
