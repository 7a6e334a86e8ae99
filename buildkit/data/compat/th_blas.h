// TH's column-major BLAS, done by torch on views of the caller's memory.
#pragma once
#include <ATen/ATen.h>

#include "blas_shapes.h"

namespace buildkit_compat {

template <typename T>
struct Blas {
  static at::Tensor view(const T* data, at::IntArrayRef sizes, at::IntArrayRef steps) {
    return at::from_blob(const_cast<T*>(data), sizes, steps, at::device(at::kCPU).dtype<T>());
  }

  static at::Tensor vector(const T* data, int64_t n, int64_t step) { return view(data, {n}, {n > 1 ? step : 1}); }

  // It has this shape after `how` is applied. `number` is the place of `given` among the caller's arguments.
  static at::Tensor matrix(char how, const T* data, int64_t rows, int64_t columns, int64_t given, int number) {
    if (is_transposed(how)) return matrix('n', data, columns, rows, given, number).t();
    const int64_t step = leading(given, rows, columns);
    BUILDKIT_ARG_CHECK(step >= rows && step > 0, number, "the leading dimension is less than the number of rows");
    return view(data, {rows, columns}, {1, step});
  }

  // BLAS walks a vector with a negative step from its far end.
  template <typename U>
  static U& element(U* data, int64_t n, int64_t step, int64_t i) {
    return data[step < 0 ? (i + 1 - n) * step : i * step];
  }

  static void copy(int64_t n, const T* x, int64_t incx, T* y, int64_t incy) {
    for (int64_t i = 0; i < n; ++i) element(y, n, incy, i) = element(x, n, incx, i);
  }

  static void scal(int64_t n, T alpha, T* x, int64_t incx) {
    for (int64_t i = 0; i < n; ++i) element(x, n, incx, i) *= alpha;  // as MKL, which torch was built with
  }

  static void axpy(int64_t n, T alpha, const T* x, int64_t incx, T* y, int64_t incy) {
    for (int64_t i = 0; i < n && alpha != 0; ++i) element(y, n, incy, i) += alpha * element(x, n, incx, i);
  }

  static T dot(int64_t n, const T* x, int64_t incx, const T* y, int64_t incy) {
    T sum = 0;
    for (int64_t i = 0; i < n; ++i) sum += element(x, n, incx, i) * element(y, n, incy, i);
    return sum;
  }

  // For a step below 1, TH's gemv and ger used loops of their own, which start at the given address.
  static void gemv(char how, int64_t m, int64_t n, T alpha, const T* a, int64_t lda, const T* x, int64_t incx, T beta,
                   T* y, int64_t incy) {
    const bool across = is_transposed(how);
    const int64_t rows = across ? n : m, columns = m + n - rows;
    if (incx > 0 && incy > 0) {
      const at::Tensor left = matrix(how, a, rows, columns, lda, 6);
      if (m > 0 && n > 0) vector(y, rows, incy).addmv_(left, vector(x, columns, incx), beta, alpha);
      return;
    }
    if (!across && beta != 1) scal(m, beta, y, incy);
    for (int64_t i = 0; i < rows; ++i) {
      T sum = 0;
      for (int64_t j = 0; j < columns; ++j) sum += x[j * incx] * (across ? a[i * lda + j] : a[j * lda + i]);
      y[i * incy] = alpha * sum + (!across ? y[i * incy] : beta == 0 ? 0 : beta * y[i * incy]);
    }
  }

  static void ger(int64_t m, int64_t n, T alpha, const T* x, int64_t incx, const T* y, int64_t incy, T* a,
                  int64_t lda) {
    if (incx > 0 && incy > 0) {
      matrix('n', a, m, n, lda, 9).addr_(vector(x, m, incx), vector(y, n, incy), 1, alpha);
      return;
    }
    for (int64_t j = 0; j < n; ++j)
      for (int64_t i = 0; i < m; ++i) a[j * lda + i] += alpha * y[j * incy] * x[i * incx];
  }

  static void gemm(char how_a, char how_b, int64_t m, int64_t n, int64_t k, T alpha, const T* a, int64_t lda,
                   const T* b, int64_t ldb, T beta, T* c, int64_t ldc) {
    const at::Tensor left = matrix(how_a, a, m, k, lda, 8), right = matrix(how_b, b, k, n, ldb, 10);
    matrix('n', c, m, n, ldc, 13).addmm_(left, right, beta, alpha);
  }
};

}  // namespace buildkit_compat
