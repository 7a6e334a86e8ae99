"""Copied by `buildkit run` as sitecustomize.py. Any Python that the command starts runs it, even Python 2."""

import os
import sys


def _start():
    # type: () -> None
    here = os.path.dirname(os.path.abspath(__file__))
    own = sys.modules.pop("sitecustomize")
    sys.path[:] = [each for each in sys.path if os.path.abspath(each) != here]
    if sys.version_info >= (3, 7):  # noqa: UP036
        package = sys.modules["_buildkit_backend"] = type(sys)("_buildkit_backend")
        package.__path__ = [os.path.join(here, "backend")]
        __import__("_buildkit_backend.import_hook", fromlist=["watch"]).watch(os.path.dirname(here))
    try:
        __import__("sitecustomize")  # the one that this file hides
    except ImportError as error:
        if "sitecustomize" not in str(error):
            raise
    finally:
        sys.modules.setdefault("sitecustomize", own)


_start()
