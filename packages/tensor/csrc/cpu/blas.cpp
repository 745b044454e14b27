// gemm on OpenBLAS, and a plain loop for integers.
#include "cpu/blas.h"

#include <pthread.h>

#include <algorithm>
#include <complex>
#include <condition_variable>
#include <limits>
#include <mutex>
#include <type_traits>

#include "cpu/blas_symbol.h"
#include "cpu/memory.h"

// Declared here because distributions disagree on where cblas.h lives and on whose it is.
#define FRAZIL_DECLARE_BLAS(letter, Scalar)                                                       \
  void BLAS(cblas_##letter##gemm)(int, int, int, int, int, int, Scalar, const void*, int,         \
                                  const void*, int, Scalar, void*, int);                          \
  void BLAS(cblas_##letter##gemv)(int, int, int, int, Scalar, const void*, int, const void*, int, \
                                  Scalar, void*, int);
extern "C" {
FRAZIL_DECLARE_BLAS(s, float)
FRAZIL_DECLARE_BLAS(d, double)
FRAZIL_DECLARE_BLAS(c, const void*)
FRAZIL_DECLARE_BLAS(z, const void*)
int BLAS(openblas_get_num_threads)();
void BLAS(openblas_set_num_threads)(int);
}

namespace frazil::tensor::cpu {
namespace {

constexpr int kRowMajor = 101, kPlain = 111, kTransposed = 112;

struct Scopes {
  std::mutex mutex;
  std::condition_variable closed;
  int open = 0, forks_waiting = 0, saved_threads = 1;
};

Scopes* scopes = [] {
  // fork() runs handlers last to first, and kernels allocate inside a scope. The allocator's
  // handler must therefore be registered before this one, or it would hold the lock that they wait
  // for.
  memory_stats();
  pthread_atfork(
      [] {
        std::unique_lock lock(scopes->mutex);
        ++scopes->forks_waiting;
        scopes->closed.wait(lock, [] { return scopes->open == 0; });
        lock.release();
      },
      [] {
        --scopes->forks_waiting;
        scopes->mutex.unlock();
        scopes->closed.notify_all();
      },
      [] { scopes = new Scopes; });
  return new Scopes;
}();

// A call of BLAS takes as long as this many multiply-adds in a plain loop.
constexpr double kCallCost = 100;

// For integers, for tiny products, and for sizes that 32 bits cannot hold.
template <class T>
void gemm_loops(int64_t m, int64_t n, int64_t k, Matrix<T> a, Matrix<T> b, T* c, int64_t pitch,
                bool add) {
  for (int64_t i = 0; i < m; ++i, c += pitch) {
    if (!add) std::fill_n(c, n, T{});
    for (int64_t p = 0; p < k; ++p) {
      const T factor = *a.from(i, p).data;
      const T* row = b.from(p, 0).data;
      const int64_t step = b.transposed ? b.pitch : 1;
      for (int64_t j = 0; j < n; ++j) c[j] += factor * row[j * step];
    }
  }
}

template <class T, class Gemm, class Gemv, class Scalar>
void call_blas(Gemm gemm, Gemv gemv, Scalar one, Scalar beta, int m, int n, int k, Matrix<T> a,
               Matrix<T> b, T* c, int pitch) {
  // gemm would pack the whole matrix in order to read it once.
  if (m == 1) {
    gemv(kRowMajor, b.transposed ? kPlain : kTransposed, b.transposed ? n : k, b.transposed ? k : n,
         one, b.data, b.pitch, a.data, a.transposed ? a.pitch : 1, beta, c, 1);
  } else if (n == 1) {
    gemv(kRowMajor, a.transposed ? kTransposed : kPlain, a.transposed ? k : m, a.transposed ? m : k,
         one, a.data, a.pitch, b.data, b.transposed ? 1 : b.pitch, beta, c, pitch);
  } else {
    gemm(kRowMajor, a.transposed ? kTransposed : kPlain, b.transposed ? kTransposed : kPlain, m, n,
         k, one, a.data, a.pitch, b.data, b.pitch, beta, c, pitch);
  }
}

}  // namespace

BlasScope::BlasScope() {
  std::unique_lock lock(scopes->mutex);
  scopes->closed.wait(lock, [] { return scopes->forks_waiting == 0; });
  if (scopes->open++ > 0) return;
  scopes->saved_threads = BLAS(openblas_get_num_threads)();
  if (scopes->saved_threads != 1) BLAS(openblas_set_num_threads)(1);
}

BlasScope::~BlasScope() {
  const std::lock_guard lock(scopes->mutex);
  if (--scopes->open > 0) return;
  if (scopes->saved_threads != 1) BLAS(openblas_set_num_threads)(scopes->saved_threads);
  scopes->closed.notify_all();
}

template <class T>
void gemm(int64_t m, int64_t n, int64_t k, Matrix<T> a, Matrix<T> b, T* c, int64_t pitch,
          bool add) {
  if (m == 0 || n == 0) return;
  if constexpr (!std::is_integral_v<T>) {
    if (1.0 * m * n * k > kCallCost &&
        std::max({m, n, k, a.pitch, b.pitch, pitch}) <= std::numeric_limits<int>::max()) {
      // Some releases scale the old values by zero in gemv, which would keep a stale NaN.
      if (!add && (m == 1 || n == 1)) {
        for (int64_t i = 0; i < m; ++i) std::fill_n(c + i * pitch, n, T{});
      }
      const T one = 1, beta = add ? 1 : 0;
      if constexpr (std::is_same_v<T, float>) {
        call_blas(BLAS(cblas_sgemm), BLAS(cblas_sgemv), one, beta, m, n, k, a, b, c, pitch);
      } else if constexpr (std::is_same_v<T, double>) {
        call_blas(BLAS(cblas_dgemm), BLAS(cblas_dgemv), one, beta, m, n, k, a, b, c, pitch);
      } else if constexpr (std::is_same_v<T, std::complex<float>>) {
        call_blas(BLAS(cblas_cgemm), BLAS(cblas_cgemv), &one, &beta, m, n, k, a, b, c, pitch);
      } else {
        call_blas(BLAS(cblas_zgemm), BLAS(cblas_zgemv), &one, &beta, m, n, k, a, b, c, pitch);
      }
      return;
    }
  }
  gemm_loops(m, n, k, a, b, c, pitch, add);
}

#define FRAZIL_INSTANTIATE_GEMM(T) \
  template void gemm(int64_t, int64_t, int64_t, Matrix<T>, Matrix<T>, T*, int64_t, bool);
FRAZIL_INSTANTIATE_GEMM(float)
FRAZIL_INSTANTIATE_GEMM(double)
FRAZIL_INSTANTIATE_GEMM(std::complex<float>)
FRAZIL_INSTANTIATE_GEMM(std::complex<double>)
FRAZIL_INSTANTIATE_GEMM(uint64_t)

}  // namespace frazil::tensor::cpu
