#include <torch/extension.h>

void twice_on_gpu(float* data, int count);

at::Tensor twice(const at::Tensor& x) {
  if (!x.is_cuda()) return x * 2;
  at::Tensor result = x.contiguous().clone();
  twice_on_gpu(result.data_ptr<float>(), result.numel());
  return result;
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("twice", &twice); }
