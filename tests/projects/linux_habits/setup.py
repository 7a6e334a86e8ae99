"""An extension that was only ever built on Linux. tests/windows.py has its answers."""

from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CppExtension

flags = ["-O3", "-fopenmp", "-std=c++17", "-Wno-sign-compare", "-fPIC"]
module = CppExtension("habits", ["habits.cpp"], extra_compile_args=flags, extra_link_args=["-fopenmp"], libraries=["m"])
setup(name="habits", version="1.0", ext_modules=[module], cmdclass={"build_ext": BuildExtension})
