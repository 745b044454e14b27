// Matrix factorisations and solves on the CPU, through LAPACK. Each call runs on one thread, and
// the pool shares out the matrices of a stack, or the columns of a right-hand side.
#include <strings.h>

#include <algorithm>
#include <climits>
#include <cstring>
#include <numeric>

#include "cpu/blas.h"
#include "cpu/blas_symbol.h"
#include "cpu/lapack.h"
#include "cpu/pool.h"
#include "cpu/small_systems.h"

// Fortran takes every argument by address, so one declaration serves for all. The four names of a
// routine are for float32, float64, complex64 and complex128.
#define FRAZIL_ROUTINE(Name, real, complex)                                                 \
  extern "C" void BLAS(s##real##_)(), BLAS(d##real##_)(), BLAS(c##complex##_)(),            \
      BLAS(z##complex##_)();                                                                \
  static constexpr Routine Name = {BLAS(s##real##_), BLAS(d##real##_), BLAS(c##complex##_), \
                                   BLAS(z##complex##_)};

using Routine = void (*[4])();
FRAZIL_ROUTINE(kGetrf, getrf, getrf)
FRAZIL_ROUTINE(kPotrf, potrf, potrf)
FRAZIL_ROUTINE(kGeqrf, geqrf, geqrf)
FRAZIL_ROUTINE(kOrgqr, orgqr, ungqr)
FRAZIL_ROUTINE(kSyevd, syevd, heevd)
FRAZIL_ROUTINE(kGesdd, gesdd, gesdd)
FRAZIL_ROUTINE(kGeev, geev, geev)
FRAZIL_ROUTINE(kTrsm, trsm, trsm)
extern "C" const char* BLAS(openblas_get_corename)();

namespace frazil::tensor::linalg {
namespace {

// Each character argument has its length appended to the list.
constexpr size_t kLength = 1;

template <class... Arguments>
void call(const Routine& routine, DType dtype, Arguments... arguments) {
  const int letter = 2 * is_kind(dtype, kComplex) + is_double(dtype);
  reinterpret_cast<void (*)(Arguments...)>(routine[letter])(arguments...);
}

// Factors matrices one after another, with one set of workspaces.
class Worker {
 public:
  explicit Worker(const Factoring& work)
      : w_(work), dtype_(work.a.dtype), m_(work.rows), n_(work.columns), k_(work.least()) {}

  void run(int64_t i) {
    a_ = item(w_.a, w_.count, i);
    values_ = item(w_.values, w_.count, i);
    left_ = item(w_.left, w_.count, i);
    right_ = item(w_.right, w_.count, i);
    int& status = w_.status.data<int>()[i];
    switch (w_.method) {
      case Method::Lu:
        status = lu();
        return;
      case Method::Cholesky:
        call(kPotrf, dtype_, "L", &n_, a_, &n_, &info_, kLength);
        break;
      case Method::Qr:
        qr();
        break;
      case Method::Eigh:
        eigh();
        break;
      case Method::Svd:
        svd();
        break;
      case Method::Eig:
        eig();
        break;
    }
    status = info_;
  }

 private:
  struct Workspace {
    std::shared_ptr<Buffer> buffer;
    int length = 0;
  };

  static void* reserve(Workspace& space, int64_t length, DType dtype) {
    if (!space.buffer) {
      space.length = std::min<int64_t>(length, INT_MAX);
      space.buffer = cpu::backend().allocate_bytes(size_t(space.length) * size_of(dtype));
    }
    return space.buffer->data;
  }

  // Calls routine(work, length), the first time after asking it what length it wants.
  template <class Call>
  void with_workspace(Workspace& space, int64_t least, const Call& routine) {
    if (!space.buffer) {
      union {
        double wide[2];
        float narrow[2];
      } answer{};
      const int query = -1;
      routine(static_cast<void*>(&answer), &query);
      // In single precision the answer may have been rounded down.
      const double wanted = is_double(dtype_) ? answer.wide[0] : answer.narrow[0] * (1 + 0x1p-22);
      reserve(space, std::max<int64_t>(least, wanted + 1), dtype_);
    }
    routine(space.buffer->data, &space.length);
  }

  bool is_complex() const { return is_kind(dtype_, kComplex); }
  bool has_vectors() const { return w_.vectors != Vectors::None; }

  int lu() {
    int* pivots = static_cast<int*>(reserve(integers_, k_, DType::Int32));
    if (!try_small_lu(w_, a_, pivots)) call(kGetrf, dtype_, &m_, &n_, a_, &m_, pivots, &info_);
    int64_t* order = reinterpret_cast<int64_t*>(values_);
    std::iota(order, order + m_, 0);
    int sign = 1;
    for (int i = 0; i < k_; ++i) {
      if (pivots[i] <= i + 1 || pivots[i] > m_) continue;
      std::swap(order[i], order[pivots[i] - 1]);
      sign = -sign;
    }
    return sign;
  }

  void qr() {
    void* tau = reserve(reals_, k_, dtype_);
    with_workspace(work_, n_, [&](void* work, const int* length) {
      call(kGeqrf, dtype_, &m_, &n_, a_, &m_, tau, work, length, &info_);
    });
    std::memcpy(left_, a_, size_t(m_) * k_ * size_of(dtype_));
    const int columns = w_.left_columns();
    with_workspace(more_work_, columns, [&](void* work, const int* length) {
      call(kOrgqr, dtype_, &m_, &columns, &k_, left_, &m_, tau, work, length, &info_);
    });
  }

  void eigh() {
    const char* job = has_vectors() ? "V" : "N";
    const int64_t n = n_;
    reserve(integers_, 3 + 5 * n, DType::Int32);
    if (is_complex()) reserve(reals_, 1 + 5 * n + has_vectors() * 2 * n * n, real_type(dtype_));
    with_workspace(work_, 1, [&](void* work, const int* length) {
      if (is_complex()) {
        call(kSyevd, dtype_, job, "L", &n_, a_, &n_, values_, work, length, reals_.buffer->data,
             &reals_.length, integers_.buffer->data, &integers_.length, &info_, kLength, kLength);
      } else {
        call(kSyevd, dtype_, job, "L", &n_, a_, &n_, values_, work, length, integers_.buffer->data,
             &integers_.length, &info_, kLength, kLength);
      }
    });
  }

  void svd() {
    const char* job = !has_vectors() ? "N" : w_.vectors == Vectors::Full ? "A" : "S";
    const int64_t m = m_, n = n_;
    void* integers = reserve(integers_, 8 * n, DType::Int32);
    const int64_t reals = has_vectors() ? std::max(5 * n + 7, 2 * m + 2 * n + 1) * n : 7 * n;
    with_workspace(work_, 1, [&](void* work, const int* length) {
      if (is_complex()) {
        call(kGesdd, dtype_, job, &m_, &n_, a_, &m_, values_, left_, &m_, right_, &n_, work, length,
             reserve(reals_, reals, real_type(dtype_)), integers, &info_, kLength);
      } else {
        call(kGesdd, dtype_, job, &m_, &n_, a_, &m_, values_, left_, &m_, right_, &n_, work, length,
             integers, &info_, kLength);
      }
    });
  }

  void eig() {
    const char* job = has_vectors() ? "V" : "N";
    const size_t size = size_of(real_type(dtype_));
    char* parts = static_cast<char*>(reserve(reals_, 2 * int64_t{n_}, real_type(dtype_)));
    with_workspace(work_, 4 * int64_t{n_}, [&](void* work, const int* length) {
      if (is_complex()) {
        call(kGeev, dtype_, "N", job, &n_, a_, &n_, values_, right_, &n_, left_, &n_, work, length,
             parts, &info_, kLength, kLength);
      } else {
        call(kGeev, dtype_, "N", job, &n_, a_, &n_, parts, parts + n_ * size, right_, &n_, left_,
             &n_, work, length, &info_, kLength, kLength);
      }
    });
    // The real routine gives all real parts, and then all imaginary ones.
    for (int i = 0; !is_complex() && i < 2 * n_; ++i) {
      std::memcpy(values_ + i * size, parts + (i / 2 + i % 2 * n_) * size, size);
    }
  }

  const Factoring& w_;
  const DType dtype_;
  const int m_, n_, k_;
  int info_ = 0;
  char *a_ = nullptr, *values_ = nullptr, *left_ = nullptr, *right_ = nullptr;
  Workspace work_, more_work_, reals_, integers_;
};

// What a call costs beyond its arithmetic, in the pool's units.
constexpr int64_t kCallCost = 256;

}  // namespace

bool has_sound_ssyevd() {
#ifdef __x86_64__
  const char* chosen = BLAS(openblas_get_corename)();
  for (const char* sound :
       {"Nehalem", "Sandybridge", "Haswell", "Zen", "SkylakeX", "Cooperlake", "SapphireRapids"}) {
    if (strcasecmp(chosen, sound) == 0) return true;
  }
  return false;
#else
  return true;
#endif
}

void run_lapack(const Factoring& work) {
  const cpu::BlasScope scope;
  const int64_t cost = kCallCost + int64_t{work.rows} * work.columns * work.least();
  cpu::parallel_for(work.count, cpu::grain_for(cost), [&](int64_t begin, int64_t end) {
    Worker worker(work);
    for (int64_t i = begin; i < end; ++i) worker.run(i);
  });
}

void run_lapack(const Substitution& work) {
  const cpu::BlasScope scope;
  const DType dtype = work.a.dtype;
  const int64_t area = int64_t{work.rows} * work.rows;
  const int64_t width =
      std::min<int64_t>(work.columns, std::max<int64_t>(128, cpu::grain_for(area)));
  const int64_t blocks = cpu::ceil_div(work.columns, width);
  static constexpr double kWideOne[] = {1, 0};
  static constexpr float kOne[] = {1, 0};
  const void* one = is_double(dtype) ? static_cast<const void*>(kWideOne) : kOne;
  const auto solve_blocks = [&](int64_t begin, int64_t end) {
    if (blocks == 1 && try_small_substitution(work, begin, end)) return;
    for (int64_t task = begin; task < end; ++task) {
      const int64_t i = task / blocks, first = task % blocks * width;
      const int columns = std::min(width, work.columns - first);
      call(kTrsm, dtype, "L", work.lower ? "L" : "U", work.transposed ? "T" : "N",
           work.unit_diagonal ? "U" : "N", &work.rows, &columns, one, item(work.a, work.count, i),
           &work.rows, item(work.b, work.count, i) + first * work.rows * size_of(dtype), &work.rows,
           kLength, kLength, kLength, kLength);
    }
  };
  cpu::parallel_for(work.count * blocks, cpu::grain_for(kCallCost + area * width), solve_blocks);
}

}  // namespace frazil::tensor::linalg
