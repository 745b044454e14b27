// Implements small_systems.h.
#include "cpu/small_systems.h"

#include <algorithm>
#include <cmath>

namespace frazil::tensor::linalg {
namespace {

constexpr int kMostRows = 12, kMostColumns = 4;

// A column without a pivot is left as it is.
template <class T>
void lu(T* a, int rows, int columns, int* pivots) {
  for (int k = 0; k < rows && k < columns; ++k) {
    T* column = a + k * rows;
    int best = k;
    T largest = std::abs(column[k]);
    for (int i = k + 1; i < rows; ++i) {
      const T size = std::abs(column[i]);
      best += (i - best) & -int{size > largest};
      largest = std::max(largest, size);
    }
    pivots[k] = best + 1;
    for (int j = 0; j < columns; ++j) std::swap(a[j * rows + k], a[j * rows + best]);
    const T pivot = column[k];
    if (pivot == 0) continue;
    for (int i = k + 1; i < rows; ++i) {
      const T factor = column[i] /= pivot;
      for (int j = k + 1; j < columns; ++j) a[j * rows + i] -= factor * a[j * rows + k];
    }
  }
}

// For one column of the right-hand side.
template <class T>
void substitute(const Substitution& work, const T* a, T* b) {
  const int n = work.rows, down = work.transposed ? n : 1, across = work.transposed ? 1 : n;
  const bool forward = work.lower != work.transposed;
  const int first = forward ? 0 : n - 1, step = forward ? 1 : -1;
  for (int done = 0, i = first; done < n; ++done, i += step) {
    T rest = b[i];
    for (int j = first; j != i; j += step) rest -= a[i * down + j * across] * b[j];
    b[i] = work.unit_diagonal ? rest : rest / a[i * n + i];
  }
}

}  // namespace

bool try_small_lu(const Factoring& work, void* a, int* pivots) {
  if (!is_kind(work.a.dtype, kFloat) || std::max(work.rows, work.columns) > kMostRows) return false;
  is_double(work.a.dtype) ? lu(static_cast<double*>(a), work.rows, work.columns, pivots)
                          : lu(static_cast<float*>(a), work.rows, work.columns, pivots);
  return true;
}

bool try_small_substitution(const Substitution& work, int64_t begin, int64_t end) {
  if (!is_kind(work.a.dtype, kFloat) || work.rows > kMostRows || work.columns > kMostColumns)
    return false;
  const auto solve = [&](auto element) {
    const auto* a = work.a.data<decltype(element)>();
    auto* b = work.b.data<decltype(element)>();
    for (int64_t i = begin; i < end; ++i) {
      for (int j = 0; j < work.columns; ++j)
        substitute(work, a + i * work.rows * work.rows, b + (i * work.columns + j) * work.rows);
    }
  };
  is_double(work.a.dtype) ? solve(double{}) : solve(float{});
  return true;
}

}  // namespace frazil::tensor::linalg
