"""A stand-in for NVIDIA apex: tiny, but with each habit of the real setup.py that matters to a build.

tests/support/apex.py adds what tells one revision from another.
"""

import os
import subprocess
import sys

import torch
from packaging.version import parse
from setuptools import find_packages, setup
from torch.utils.cpp_extension import CUDA_HOME, BuildExtension, CppExtension, CUDAExtension

# Whatever is being built, and with no guard for a CUDA_HOME of None.
banner = subprocess.check_output([CUDA_HOME + "/bin/nvcc", "-V"], text=True)
nvcc = parse(banner.split("release ")[1].split(",")[0])
if not torch.cuda.is_available():
    os.environ.setdefault("TORCH_CUDA_ARCH_LIST", "7.5;8.0;8.6;9.0;10.0;11.0;12.0")


def asked(flag):
    part = flag.lstrip("-")
    given = f"--{part}" in sys.argv
    if given:
        sys.argv.remove(f"--{part}")
    return given or os.environ.get(f"APEX_{part.upper()}") == "1"


def kernels(name, *flags, unit="csrc/kernel.cu", **more):
    sources = ["csrc/module.cpp", unit]
    return CUDAExtension(name, sources, extra_compile_args={"cxx": ["-O3"], "nvcc": ["-O3", *flags]}, **more)


modules = [CppExtension("apex_C", ["csrc/module.cpp"])] if asked("cpp_ext") else []
if asked("--cuda_ext"):
    if nvcc != parse(torch.version.cuda):
        raise RuntimeError(f"nvcc is {nvcc}. Pytorch binaries were compiled with Cuda {torch.version.cuda}.")
    modules += [kernels("amp_C"), kernels("syncbn", libraries=["cublas"]), kernels("fused_layer_norm_cuda")]
    own_list = ["-gencode", "arch=compute_70,code=sm_70", "-gencode", "arch=compute_80,code=sm_80"]
    modules.append(kernels("mlp_cuda", *own_list, unit="csrc/mlp.cu"))

setup(
    name="apex",
    version="0.1",
    packages=find_packages(),
    install_requires=["packaging>20.6"],
    ext_modules=modules,
    cmdclass={"build_ext": BuildExtension} if modules else {},
)
