// The loops of resample.h, built once per instruction set.
#include "cpu/resample.h"

#include "cpu/simd/lanes.h"

namespace frazil::tensor::cpu {
namespace {

// Lines go by groups of `count` vectors. The last vector may overlap the one before it.
template <class T, int lanes, int count>
void sum_vectors(const LineSums& work) {
  typedef T Vector __attribute__((vector_size(lanes * sizeof(T)), aligned(sizeof(T))));
  const int64_t length = work.length, *lines = work.lines, *starts = work.starts;
  const int64_t taps = work.taps, pitch = work.pitch;
  const uint64_t extent = work.extent;
  const T *in = static_cast<const T*>(work.in), *weights = static_cast<const T*>(work.weights);
  T* out = static_cast<T*>(work.out);
  for (int64_t i = 0; i < work.count; ++i, out += length) {
    const int64_t begin = starts ? starts[i] : i, end = starts ? starts[i + 1] : i + taps * pitch;
    for (int64_t first = 0; first < length; first += count * lanes) {
      int64_t at[count];
      Vector sums[count];
#pragma GCC unroll 4
      for (int j = 0; j < count; ++j) {
        at[j] = first + (j + 1) * lanes > length ? length - lanes : first + j * lanes;
        sums[j] = begin < end ? -Vector{} : Vector{};  // A lone term keeps its sign of zero.
      }
      for (int64_t k = begin; k < end; k += pitch) {
        if (__builtin_expect(uint64_t(lines[k]) >= extent, 0)) {
#pragma GCC unroll 4
          for (int j = 0; j < count; ++j) sums[j] += 0 * weights[k];
          continue;
        }
        const T* line = in + lines[k] * length;
#pragma GCC unroll 4
        for (int j = 0; j < count; ++j)
          sums[j] += *reinterpret_cast<const Vector*>(line + at[j]) * weights[k];
      }
#pragma GCC unroll 4
      for (int j = 0; j < count; ++j) *reinterpret_cast<Vector*>(out + at[j]) = sums[j];
    }
  }
}

// Lines of one element go a tap at a time, which leaves one long loop.
template <class T>
void sum_elements(const LineSums& work) {
  T* __restrict out = static_cast<T*>(work.out);
  const T* __restrict in = static_cast<const T*>(work.in);
  const int64_t count = work.count;
  const uint64_t extent = work.extent;
  for (int64_t tap = 0; tap < work.taps; ++tap) {
    const int64_t* __restrict lines = work.lines + tap * work.pitch;
    const T* __restrict weights = static_cast<const T*>(work.weights) + tap * work.pitch;
    const auto add = [&](const auto& read) {
      if (tap == 0) {
        for (int64_t i = 0; i < count; ++i) out[i] = read(lines[i]) * weights[i];
      } else {
        for (int64_t i = 0; i < count; ++i) out[i] += read(lines[i]) * weights[i];
      }
    };
    int64_t signs = 0;
    for (int64_t i = 0; i < count; ++i) signs |= lines[i] | (work.extent - 1 - lines[i]);
    if (signs >= 0) {
      add([=](int64_t line) { return in[line]; });
    } else {
      add([=](int64_t line) {
        const bool inside = uint64_t(line) < extent;
        const T value = in[line & -int64_t{inside}];
        return inside ? value : 0;
      });
    }
  }
}

template <class T, int lanes = kVectorBytes / sizeof(T)>
void sum_with_widest(const LineSums& work) {
  if (work.length == 1 && !work.starts) return sum_elements<T>(work);
  if constexpr (lanes > 1) {
    if (work.length < lanes) return sum_with_widest<T, lanes / 2>(work);
  }
  if constexpr (lanes * sizeof(T) == kVectorBytes) {
    if (work.length > 2 * lanes) return sum_vectors<T, lanes, 4>(work);
  }
  work.length > lanes ? sum_vectors<T, lanes, 2>(work) : sum_vectors<T, lanes, 1>(work);
}

template <class T, int bytes = kVectorBytes>
FRAZIL_INLINE T dot(const T* a, const T* b, int64_t n) {
  if constexpr (bytes == sizeof(T)) {
    return n ? *a * *b : 0;
  } else {
    typedef T Vector __attribute__((vector_size(bytes), aligned(sizeof(T))));
    constexpr int kCount = bytes / sizeof(T);
    if (n < kCount) return dot<T, bytes / 2>(a, b, n);
    Vector sum = {};
    for (; n >= kCount; n -= kCount, a += kCount, b += kCount) {
      sum += *reinterpret_cast<const Vector*>(a) * *reinterpret_cast<const Vector*>(b);
    }
    const T whole = across_lanes<T, bytes>(sum, [](auto x, auto y) { return x + y; });
    return n ? whole + dot<T, bytes / 2>(a, b, n) : whole;
  }
}

template <class T>
void multiply(const LineProducts& work) {
  const T *a = static_cast<const T*>(work.a), *b = static_cast<const T*>(work.b);
  for (int64_t i = 0; i < work.count; ++i, a += work.length) {
    const int64_t place = work.places[i];
    const bool inside = place >= 0 && place < work.extent;
    static_cast<T*>(work.out)[i] = inside ? dot(a, b + place * work.length, work.length) : 0;
  }
}

}  // namespace

namespace FRAZIL_SIMD {

void combine_lines(DType dtype, const LineSums& work) {
  dtype == DType::Float32 ? sum_with_widest<float>(work) : sum_with_widest<double>(work);
}

void multiply_lines(DType dtype, const LineProducts& work) {
  dtype == DType::Float32 ? multiply<float>(work) : multiply<double>(work);
}

}  // namespace FRAZIL_SIMD
}  // namespace frazil::tensor::cpu
