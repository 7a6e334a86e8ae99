// torch::linalg, which torch 2.6 removed. Each function passed its arguments on to one named linalg_*.
#pragma once
#include <ATen/ATen.h>

#include <optional>

namespace torch::linalg {
inline namespace buildkit_compat {

template <typename T>
using Maybe = const std::optional<T>&;
using In = const at::Tensor&;
using Text = c10::string_view;
using MaybeDims = at::OptionalIntArrayRef;
using MaybeType = Maybe<at::ScalarType>;

inline auto cholesky(In a) { return at::linalg_cholesky(a); }
inline auto det(In a) { return at::linalg_det(a); }
inline auto eig(In a) { return at::linalg_eig(a); }
inline auto eigh(In a, Text uplo) { return at::linalg_eigh(a, uplo); }
inline auto eigvals(In a) { return at::linalg_eigvals(a); }
inline auto eigvalsh(In a, Text uplo) { return at::linalg_eigvalsh(a, uplo); }
inline auto householder_product(In a, In tau) { return at::linalg_householder_product(a, tau); }
inline auto inv(In a) { return at::linalg_inv(a); }
inline auto ldl_factor_ex(In a, bool hermitian, bool check) { return at::linalg_ldl_factor_ex(a, hermitian, check); }
inline auto ldl_solve(In ld, In pivots, In b, bool hermitian) {
  return at::linalg_ldl_solve(ld, pivots, b, hermitian);
}
inline auto lstsq(In a, In b, Maybe<double> limit, Maybe<Text> driver) {
  return at::linalg_lstsq(a, b, limit, driver);
}
inline auto lu(In a, bool pivot = true) { return at::linalg_lu(a, pivot); }
inline auto lu_factor(In a, bool pivot = true) { return at::linalg_lu_factor(a, pivot); }
inline auto matrix_exp(In a) { return at::linalg_matrix_exp(a); }
inline auto matrix_norm(In a, const at::Scalar& order, at::IntArrayRef dims, bool keep, MaybeType type) {
  return at::linalg_matrix_norm(a, order, dims, keep, type);
}
inline auto matrix_norm(In a, Text order, at::IntArrayRef dims, bool keep, MaybeType type) {
  return at::linalg_matrix_norm(a, order, dims, keep, type);
}
inline auto matrix_power(In a, int64_t n) { return at::linalg_matrix_power(a, n); }
inline auto matrix_rank(In a, double limit, bool hermitian) { return at::linalg_matrix_rank(a, limit, hermitian); }
inline auto matrix_rank(In a, In limit, bool hermitian) { return at::linalg_matrix_rank(a, limit, hermitian); }
inline auto matrix_rank(In a, Maybe<double> atol, Maybe<double> rtol, bool hermitian) {
  return at::linalg_matrix_rank(a, atol, rtol, hermitian);
}
inline auto matrix_rank(In a, Maybe<at::Tensor> atol, Maybe<at::Tensor> rtol, bool hermitian) {
  return at::linalg_matrix_rank(a, atol, rtol, hermitian);
}
inline auto multi_dot(at::TensorList all) { return at::linalg_multi_dot(all); }
inline auto norm(In a, Maybe<at::Scalar> order, MaybeDims dims, bool keep, MaybeType type) {
  return at::linalg_norm(a, order, dims, keep, type);
}
inline auto norm(In a, Text order, MaybeDims dims, bool keep, MaybeType type) {
  return at::linalg_norm(a, order, dims, keep, type);
}
inline auto pinv(In a, double limit = 1e-15, bool hermitian = false) { return at::linalg_pinv(a, limit, hermitian); }
inline auto qr(In a, Text mode = "reduced") { return at::linalg_qr(a, mode); }
inline auto slogdet(In a) { return at::linalg_slogdet(a); }
inline auto solve(In a, In b, bool left = true) { return at::linalg_solve(a, b, left); }
inline auto solve_ex(In a, In b, bool left, bool check) { return at::linalg_solve_ex(a, b, left, check); }
inline auto solve_triangular(In a, In b, bool upper, bool left, bool unit) {
  return at::linalg_solve_triangular(a, b, upper, left, unit);
}
inline auto svd(In a, bool full, Maybe<Text> driver = {}) { return at::linalg_svd(a, full, driver); }
inline auto svdvals(In a, Maybe<Text> driver = {}) { return at::linalg_svdvals(a, driver); }
inline auto tensorinv(In a, int64_t count) { return at::linalg_tensorinv(a, count); }
inline auto tensorsolve(In a, In b, MaybeDims dims) { return at::linalg_tensorsolve(a, b, dims); }
inline auto vector_norm(In a, const at::Scalar& order, MaybeDims dims, bool keep, MaybeType type) {
  return at::linalg_vector_norm(a, order, dims, keep, type);
}
inline auto linalg_det(In a) { return at::linalg_det(a); }
inline auto linalg_norm(In a, Maybe<at::Scalar> order, MaybeDims dims, bool keep, MaybeType type) {
  return at::linalg_norm(a, order, dims, keep, type);
}
inline auto linalg_norm(In a, Text order, MaybeDims dims, bool keep, MaybeType type) {
  return at::linalg_norm(a, order, dims, keep, type);
}

}  // namespace buildkit_compat
}  // namespace torch::linalg
