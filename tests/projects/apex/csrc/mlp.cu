// As apex's does, it calls cuBLAS without linking it, and uses glibc's uint.
#include <cublas_v2.h>

__global__ void add_bias(float* values, uint count) { values[threadIdx.x % count] += 1; }

cublasStatus_t stream_of(cublasHandle_t handle, cudaStream_t* stream) { return cublasGetStream(handle, stream); }

// It calls torch's CUDA library too. On Linux, that is what brings cuBLAS as the module loads.
namespace at { namespace cuda { int warp_size(); } }
int lanes() { return at::cuda::warp_size(); }
