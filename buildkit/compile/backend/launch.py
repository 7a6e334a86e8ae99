"""Start one of the modules here under a package name of its own, so that none of ours hides one of the project's."""

import importlib
import os
import sys
import types

if __name__ == "__main__":
    package = types.ModuleType("_buildkit_backend")
    package.__path__ = [os.path.dirname(__file__)]
    sys.path[:] = [each for each in sys.path if os.path.realpath(each) != os.path.realpath(package.__path__[0])]
    sys.modules[package.__name__] = package
    importlib.import_module(f"_buildkit_backend.{sys.argv[1]}").main(*sys.argv[2:])
