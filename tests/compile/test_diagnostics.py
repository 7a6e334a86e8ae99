from buildkit.base.events import Journal
from buildkit.compile.diagnostics import Diagnostics
from tests.support.kit import write


def test_a_warning_that_several_passes_give_is_shown_once(tmp_path):
    diagnostics = Diagnostics(write(tmp_path, {"k.cu": ""}), tmp_path, None, Journal())
    for said in (":3:5: warning: odd", ":3:71: warning: odd", "(3): warning #1-D: odd", ":4:5: warning: odd"):
        diagnostics.log(f"k.cu{said}")
    assert list(diagnostics.warnings()) == ["k.cu:3:5: warning: odd", "k.cu:4:5: warning: odd"]
