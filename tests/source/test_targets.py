import pytest

from buildkit.base.errors import InputError
from buildkit.source.targets import Target, parse_target

URL = "https://git.example.invalid/lab/code"


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        (f"ops @ git+{URL}@v1#subdirectory=a/b", Target(f"git+{URL}", "v1", "a/b", name="ops")),
        (f"ops[x, y]@git+{URL}.git", Target(f"git+{URL}.git", extras=("x", "y"), name="ops")),
        (
            f"git+{URL}.git@feature/x#egg=ops&subdirectory=a%20b",
            Target(f"git+{URL}.git", "feature/x", "a b", name="ops"),
        ),
        (f"{URL}@0a1b2c3", Target(URL, "0a1b2c3")),
        ("https://me@git.example.invalid/code", Target("https://me@git.example.invalid/code")),
        ("git+ssh://git@example.invalid/code@v1", Target("git+ssh://git@example.invalid/code", "v1")),
        ("git@example.invalid:lab/code@v1", Target("git@example.invalid:lab/code", "v1")),
        (f"{URL}/a@b.zip#subdirectory=ops/", Target(f"{URL}/a@b.zip", subdirectory="ops")),
        ("./dir[extra]", Target("./dir", extras=("extra",))),
        ("./dir#subdirectory=a\\b", Target("./dir", subdirectory="a/b")),
        ("Some_Name[x] == 1.2", Target("Some_Name", extras=("x",), versions="==1.2")),
    ],
)
def test_pips_spellings(text, parts):
    assert parse_target(text) == parts
    assert parse_target(str(parts)).place == parts.place


def test_a_folder_that_exists_is_taken_as_it_stands(tmp_path):
    (odd := tmp_path / "a@b[c]#subdirectory=d").mkdir()
    assert parse_target(str(odd)) == Target(str(odd))


@pytest.mark.parametrize("outside", ["..", "a/../../b", "/etc", "C:\\x"])
def test_a_subdirectory_stays_inside(outside):
    with pytest.raises(InputError, match="not inside"):
        parse_target(f"git+{URL}#subdirectory={outside}")
