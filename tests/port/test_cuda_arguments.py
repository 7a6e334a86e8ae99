"""What the CUDA-side headers hand to cuBLAS, CUDA and torch, seen by stand-ins behind NVIDIA's real headers."""

import subprocess

import pytest

from buildkit.port.table import HELPERS
from tests.support import envs
from tests.support.kit import tool, write

TORCH = r"""
#pragma once
#include <cublas_v2.h>
#include <iostream>
template <typename... Values> void say(const char* name, Values... values) {
  std::cout << name; ((std::cout << ' ' << values), ...); std::cout << '\n';
}
namespace at {
constexpr int kCUDA = 1;
struct Context { void lazyInitDevice(int kind) { say("start", kind); } };
inline Context& globalContext() { static Context context; return context; }
namespace cuda {
struct Stream { long device; cudaStream_t stream() { return (cudaStream_t)(0x51 + device); } };
inline Stream getCurrentCUDAStream(int device = -1) { return {device}; }
inline cublasHandle_t getCurrentCUDABlasHandle() { return (cublasHandle_t)0x99; }
inline cudaDeviceProp* getCurrentDeviceProperties() { return (cudaDeviceProp*)0x77; }
}}
namespace c10::cuda::CUDACachingAllocator {
inline void* raw_alloc(size_t bytes) { say("raw_alloc", bytes); return (void*)0x88; }
inline void raw_delete(void* memory) { say("raw_delete", memory); }
}
"""
START = r"""
#include "device_properties.h"
#include "thc_blas.h"
#include "thc_state.h"
using H = cublasHandle_t; using O = cublasOperation_t; using F = const float*; using S = cublasStatus_t;
using L = long long;
S cublasSgemm_v2(H h, O ta, O tb, int m, int n, int k, F alpha, F a, int lda, F b, int ldb, F beta, float* c, int ldc) {
  say("gemm", h, ta, tb, m, n, k, *alpha, a, lda, b, ldb, *beta, c, ldc); return S(m == 13 ? 7 : 0); }
S cublasSgemmBatched(H h, O ta, O tb, int m, int n, int k, F alpha, const F a[], int lda, const F b[], int ldb, F beta,
    float* const c[], int ldc, int count) {
  say("batched", h, ta, tb, m, n, k, *alpha, a, lda, b, ldb, *beta, c, ldc, count); return {}; }
S cublasSgemmStridedBatched(H h, O ta, O tb, int m, int n, int k, F alpha, F a, int lda, L sa, F b, int ldb, L sb,
    F beta, float* c, int ldc, L sc, int count) {
  say("strided", h, ta, tb, m, n, k, *alpha, a, lda, sa, b, ldb, sb, *beta, c, ldc, sc, count); return {}; }
S cublasSgemv_v2(H h, O t, int m, int n, F alpha, F a, int lda, F x, int incx, F beta, float* y, int incy) {
  say("gemv", h, t, m, n, *alpha, a, lda, x, incx, *beta, y, incy); return {}; }
S cublasSger_v2(H h, int m, int n, F alpha, F x, int incx, F y, int incy, float* a, int lda) {
  say("ger", h, m, n, *alpha, x, incx, y, incy, a, lda); return {}; }
S cublasDdot_v2(H h, int n, const double* x, int incx, const double* y, int incy, double* result) {
  say("dot", h, n, x, incx, y, incy); *result = 42; return {}; }
cudaError_t cudaDeviceGetByPCIBusId(int* device, const char* address) { say("bus", address); *device = 3; return {}; }
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr which, int device) {
  *value = which * 10 + device; return {}; }
using namespace buildkit_compat;
struct Address { long at; template <typename T> operator T*() const { return (T*)at; } } A{0xa}, B{0xb}, C{0xc};
cudaDeviceProp on_bus(int bus) { cudaDeviceProp found{}; found.pciBusID = bus; return found; }
"""
# cuBLAS numbers the operations n, t and c as 0, 1 and 2.
CALLS = {
    "Sgemm(state, 't', 'n', 4, 5, 6, 2, A, 7, B, 8, 3, C, 9)": "gemm 0x99 1 0 4 5 6 2 0xa 7 0xb 8 3 0xc 9",
    "Sgemm(state, 'n', 'n', 4, 1, 6, 2, A, 7, B, 1, 3, C, 1)": "gemm 0x99 0 0 4 1 6 2 0xa 7 0xb 6 3 0xc 4",
    "Sgemm(state, 'n', 't', 4, 5, 1, 2, A, 1, B, 1, 3, C, 9)": "gemm 0x99 0 1 4 5 1 2 0xa 4 0xb 5 3 0xc 9",
    "Sgemm(state, 't', 't', 1, 5, 6, 2, A, 1, B, 8, 3, C, 9)": "gemm 0x99 1 1 1 5 6 2 0xa 6 0xb 8 3 0xc 9",
    "Sgemm(state, 'n', 'n', 0, 1, 0, 2, A, 0, B, 0, 3, C, 0)": "gemm 0x99 0 0 0 1 0 2 0xa 1 0xb 1 3 0xc 1",
    "Sgemm(state, 'x', 'n', 4, 5, 6, 2, A, 7, B, 8, 3, C, 9)": "trans must be one of: t, n, c",
    "Sgemm(state, 'n', 'n', 1L << 31, 5, 6, 2, A, 7, B, 8, 3, C, 9)": "cuBLAS takes no size or step above 2147483647",
    "Sgemm(state, 'n', 'n', 13, 5, 6, 2, A, 7, B, 8, 3, C, 9)": "gemm 0x99 0 0 13 5 6 2 0xa 7 0xb 8 3 0xc 9\n"
    "cublas runtime error : status 7",
    "Sgemm_batched(state, 't', 'n', 4, 1, 6, 2, A, 7, B, 1, 3, C, 1, 10)": "batched 0x99 1 0 4 1 6 2 "
    "0xa 7 0xb 6 3 0xc 4 10",
    "Sgemm_strided(state, 'n', 't', 4, 5, 1, 2, A, 1, 20, B, 1, 30, 3, C, 9, 40, 10)": "strided 0x99 0 1 4 5 1 2 "
    "0xa 4 20 0xb 5 30 3 0xc 9 40 10",
    "Sgemv(state, 't', 4, 5, 2, A, 7, B, 8, 3, C, 9)": "gemv 0x99 1 4 5 2 0xa 7 0xb 8 3 0xc 9",
    "Sgemv(state, 't', 4, 1, 2, A, 1, B, 8, 3, C, 9)": "gemv 0x99 1 4 1 2 0xa 4 0xb 8 3 0xc 9",
    "Sger(state, 4, 1, 2, A, 7, B, 8, C, 1)": "ger 0x99 4 1 2 0xa 7 0xb 8 0xc 4",
    'say("is", Ddot(state, 1, A, 7, B, 8))': "dot 0x99 1 0xa 1 0xb 1\nis 42",
    'say("of", stream(state), stream_on(state, 2), blas_handle(state), properties(state))': "of 0x50 0x53 0x99 0x77",
    "release(state, allocate(state, 300))": "start 1\nraw_alloc 300\nraw_delete 0x88",
    "ThrustAllocator own(state); own.deallocate(own.allocate(30), 30)": "start 1\nraw_alloc 30\nraw_delete 0x88",
    'say("kHz", clockRate(on_bus(0x3b)) - cudaDevAttrClockRate * 10)': "bus 0000:3b:00.0\nkHz 3",
}


@pytest.mark.heavy
def test_arguments(nvcc13, tmp_path):
    calls = "".join(f"try {{ {call}; }} catch (std::exception& error) {{ say(error.what()); }}\n" for call in CALLS)
    headers = ("ATen/Context.h", "ATen/cuda/CUDAContext.h", "c10/cuda/CUDACachingAllocator.h")
    write(tmp_path, dict.fromkeys(headers, "#include <torch.h>\n") | {"torch.h": TORCH})
    write(tmp_path, {"calls.cpp": f"{START}int main() {{\n{calls}}}"})
    searched = [f"-I{each}" for each in (".", HELPERS, envs.site_of(envs.stack("cuda13")) / "nvidia/cu13/include")]
    subprocess.run([tool("nvcc"), "--cudart=none", "-std=c++17", *searched, "calls.cpp"], cwd=tmp_path, check=True)
    said = subprocess.check_output(tmp_path / "a.out", text=True)
    assert [line.partition(" at ")[0] for line in said.splitlines()] == "\n".join(CALLS.values()).splitlines()
