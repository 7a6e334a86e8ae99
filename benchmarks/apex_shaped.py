"""A generated project with apex's shape: twelve modules, each a binding file and a few small kernels.

Like apex, it has 12 `.cpp` files that include torch/extension.h, and 25 `.cu` files that include ATen's umbrellas.
Four of those call cuBLAS. Its build_ext gives each module a folder of its own, and can build them at the same time.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

NAME = "apex-shaped"
_KERNELS = (0, 14, 1, 1, 1, 1, 1, 1, 1, 1, 1, 2)  # the `.cu` files of each module
KINDS = {"ATen/ATen.h": 1, "torch/extension.h": 10}  # a module whose kernels include each
CHECK = "import torch, module0 as m; print(m.flatten([torch.arange(3.0), torch.ones(2)]).tolist())"
_CALLING_CUBLAS = ("op5_0", "op6_0", "op11_0", "op11_1")
_SETUP = """import os
import threading
from glob import glob

from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

more = dict(extra_compile_args={{"cxx": ["-O3"], "nvcc": ["-O3", "--use_fast_math"]}})
modules = [
    CUDAExtension(f"module{{n}}", [f"csrc/module{{n}}.cpp", *sorted(glob(f"csrc/op{{n}}_*.cu"))], **more)
    for n in {modules}
]
current = threading.local()


class OwnFolders(BuildExtension):
    def finalize_options(self):
        super().finalize_options()
        self.parallel = int(os.environ.get("APEX_PARALLEL_BUILD", "1"))

    def build_extension(self, extension):
        current.name, compile = extension.name, vars(self).setdefault("plain_compile", self.compiler.compile)
        self.compiler.compile = lambda sources, output_dir, **rest: compile(
            sources, output_dir=os.path.join(output_dir, current.name), **rest
        )
        super().build_extension(extension)


setup(name="{name}", version="1.0", ext_modules=modules, cmdclass={{"build_ext": OwnFolders}})
"""
_COMMON = """#pragma once
#include <ATen/ATen.h>

constexpr int kThreads = 256;

template <typename T> __device__ T warp_sum(T value) {
  for (int step = 16; step; step /= 2) value += __shfl_down_sync(~0u, value, step);
  return value;
}
"""
_KERNEL = """#include <ATen/ATen.h>
#include <ATen/AccumulateType.h>
#include <ATen/cuda/CUDAContext.h>
#include <ATen/cuda/Exceptions.h>
{more}
#include "common.cuh"

template <typename T, typename Sum>
__global__ void {name}_kernel(const T* x, T* y, Sum* total, int64_t count, float rate) {{
  Sum mine = 0;
  for (int64_t at = blockIdx.x * blockDim.x + threadIdx.x; at < count; at += gridDim.x * blockDim.x) {{
    Sum value = static_cast<Sum>(x[at]) * 0.5f - rate * static_cast<Sum>(y[at]);
    y[at] = static_cast<T>(value / (sqrtf(value * value) + {number}));
    mine += value;
  }}
  mine = warp_sum(mine);
  if (threadIdx.x % 32 == 0) atomicAdd(total, mine);
}}

at::Tensor {name}(at::Tensor x, at::Tensor y, float rate) {{
  TORCH_CHECK(x.is_cuda() && x.numel() == y.numel(), "x and y must be CUDA tensors of one size");
  auto total = at::zeros({{1}}, x.options().dtype(x.scalar_type() == at::kDouble ? at::kDouble : at::kFloat));
  auto stream = at::cuda::getCurrentCUDAStream();
  AT_DISPATCH_FLOATING_TYPES_AND2(at::kHalf, at::kBFloat16, x.scalar_type(), "{name}", [&] {{
    using Sum = at::acc_type<scalar_t, true>;
    {name}_kernel<<<64, kThreads, 0, stream>>>(
        x.data_ptr<scalar_t>(), y.data_ptr<scalar_t>(), total.data_ptr<Sum>(), x.numel(), rate);
  }});
  AT_CUDA_CHECK(cudaGetLastError());
  return total;
}}
"""
_CUBLAS = """
static cublasStatus_t product(cublasHandle_t handle, int n, const at::Half* a, const at::Half* b, at::Half* c) {{
  const float one = 1, zero = 0;
  return cublasGemmEx(handle, CUBLAS_OP_T, CUBLAS_OP_N, n, n, n, &one, a, CUDA_R_16F, n, b, CUDA_R_16F, n, &zero, c,
                      CUDA_R_16F, n, CUDA_R_32F, CUBLAS_GEMM_DEFAULT_TENSOR_OP);
}}

template <typename T> int {name}_square(T* x, T* y, int n) {{
  typedef typename std::aligned_storage<4 * sizeof(T), 4 * alignof(T)>::type Four;
  *(Four*)y = *(Four*)x;
  cublasHandle_t handle = at::cuda::getCurrentCUDABlasHandle();
  cudaStream_t stream;
  cublasGetStream(handle, &stream);
  cublasLtMatmulDescOpaque_t operation = {{}};
  TORCH_CUDABLAS_CHECK(cublasLtMatmulDescInit(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F));
  if (product(handle, n, x, x, y) != CUBLAS_STATUS_SUCCESS) printf("the product has failed");
  return at::cuda::getCurrentDeviceProperties()->multiProcessorCount;
}}

template int {name}_square<at::Half>(at::Half* x, at::Half* y, int n);
"""
_CUBLAS_HEADERS = "#include <torch/torch.h>\n#include <cublas_v2.h>\n#include <cublasLt.h>\n"
_BINDING = """#include <torch/extension.h>

#include <vector>

{declarations}
at::Tensor flatten{number}(std::vector<at::Tensor> parts) {{ return torch::cat(parts); }}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {{
  m.def("flatten", &flatten{number});
{definitions}}}
"""


def write(folder: Path, modules: Sequence[int] = range(len(_KERNELS)), most: int = max(_KERNELS)) -> Path:
    """The whole project, or some of its modules with at `most` so many kernels."""
    sources = {"setup.py": _SETUP.format(modules=list(modules), name=NAME), "csrc/common.cuh": _COMMON}
    for module in modules:
        names = [f"op{module}_{at}" for at in range(min(_KERNELS[module], most))]
        more = "#include <torch/extension.h>\n" * (module > 6)  # as apex's softmax and rotary files do
        for at, name in enumerate(names):
            text, headers = (_KERNEL + _CUBLAS, more + _CUBLAS_HEADERS) if name in _CALLING_CUBLAS else (_KERNEL, more)
            sources[f"csrc/{name}.cu"] = text.format(name=name, more=headers, number=at + 1)
        sources[f"csrc/module{module}.cpp"] = _BINDING.format(
            number=module,
            declarations="".join(f"at::Tensor {name}(at::Tensor x, at::Tensor y, float rate);\n" for name in names),
            definitions="".join(f'  m.def("{name}", &{name});\n' for name in names),
        )
    (folder / "csrc").mkdir(parents=True, exist_ok=True)
    for name, text in sources.items():
        (folder / name).write_text(text, encoding="utf-8")
    return folder


def edit(folder: Path, module: int, number: int) -> None:
    """Change one constant in one kernel."""
    path = folder / f"csrc/op{module}_0.cu"
    path.write_text(re.sub(r"\d+\.5f", f"{number}.5f", path.read_text(encoding="utf-8")), encoding="utf-8")
