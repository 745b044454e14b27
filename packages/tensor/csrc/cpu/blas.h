// Matrix products. OpenBLAS runs on one thread per call and our pool supplies the parallelism, so
// that two sets of threads never spin against each other.
#pragma once

#include <cstdint>

namespace frazil::tensor::cpu {

// Must be alive around calls to gemm. It holds OpenBLAS to one thread and then restores the count,
// since NumPy may share a system OpenBLAS. It also delays fork() until no product is running, so
// that a child never inherits one of OpenBLAS's locks. Scopes do not nest.
class BlasScope {
 public:
  BlasScope();
  ~BlasScope();
  BlasScope(const BlasScope&) = delete;
  BlasScope& operator=(const BlasScope&) = delete;
};

// A matrix that is row major, or if `transposed` column major, with `pitch` between its lines.
template <class T>
struct Matrix {
  const T* data;
  int64_t pitch;
  bool transposed = false;

  Matrix transpose() const { return {data, pitch, !transposed}; }
  Matrix from(int64_t row, int64_t column) const {
    return {data + (transposed ? column * pitch + row : row * pitch + column), pitch, transposed};
  }
};

// c (m x n, row major) = a (m x k) b (k x n), plus its old value if `add`, on the calling thread.
// T is float, double, one of their complex types, or uint64_t, which wraps like every integer type.
template <class T>
void gemm(int64_t m, int64_t n, int64_t k, Matrix<T> a, Matrix<T> b, T* c, int64_t pitch, bool add);

}  // namespace frazil::tensor::cpu
