from setuptools import find_packages, setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

setup(
    name="paper",
    version="0.1",
    packages=find_packages(include=["paper*"]),
    ext_modules=[CUDAExtension("paper._C", ["paper/csrc/module.cpp", "paper/csrc/twice.cu"])],
    cmdclass={"build_ext": BuildExtension},
)
