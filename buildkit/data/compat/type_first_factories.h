// torch 0.4's factories, which took the type before the sizes. A CUDA type means the current device, as it did.
#pragma once
#include <ATen/ATen.h>

namespace at {

inline Tensor zeros(const DeprecatedTypeProperties& type, IntArrayRef sizes) { return zeros(sizes, type.options()); }

inline Tensor ones(const DeprecatedTypeProperties& type, IntArrayRef sizes) { return ones(sizes, type.options()); }

inline Tensor empty(const DeprecatedTypeProperties& type, IntArrayRef sizes) { return empty(sizes, type.options()); }

inline Tensor rand(const DeprecatedTypeProperties& type, IntArrayRef sizes) { return rand(sizes, type.options()); }

inline Tensor randn(const DeprecatedTypeProperties& type, IntArrayRef sizes) { return randn(sizes, type.options()); }

inline Tensor full(const DeprecatedTypeProperties& type, IntArrayRef sizes, const Scalar& value) {
  return full(sizes, value, type.options());
}

inline Tensor randperm(const DeprecatedTypeProperties& type, int64_t n) { return randperm(n, type.options()); }

}  // namespace at
