// Vectorised copies between memory layouts, built once per instruction set.
#include "cpu/loops.h"
#include "cpu/simd/lanes.h"
#include "cpu/simd/transpose.h"
#include "cpu/types.h"

namespace frazil::tensor::cpu {
namespace {

// Calls f(Vector{}) for the widest vector that `bytes` can fill, of 16 bytes at least.
template <int width = kVectorBytes, class F>
FRAZIL_INLINE void with_vector(int64_t bytes, const F& f) {
  typedef uint8_t Vector __attribute__((vector_size(width)));
  if constexpr (width > 16) {
    if (bytes < width) return with_vector<width / 2>(bytes, f);
  }
  f(Vector{});
}

// Calls move(offset) for whole vectors that cover `bytes`. The last overlaps the one before it.
template <class Move>
FRAZIL_INLINE void cover(int64_t bytes, int width, const Move& move) {
  for (int64_t i = 0; i + width < bytes; i += width) move(i);
  move(bytes - width);
}

// By the largest squares that fit. The last of each side overlaps the one before it.
template <class T, int bytes = sizeof(T) < 4 ? 16 : kVectorBytes>
void transpose_squares(T* out, int64_t out_pitch, const T* in, int64_t pitch, int64_t rows,
                       int64_t columns) {
  if constexpr (bytes < 16 || sizeof(T) == 16) {
    for (int64_t j = 0; j < columns; ++j) {
      for (int64_t i = 0; i < rows; ++i) out[j * out_pitch + i] = in[i * pitch + j];
    }
  } else {
    using Vector = typename Lanes<T, bytes>::Vector;
    constexpr int n = bytes / sizeof(T);
    if (rows < n || columns < n)
      return transpose_squares<T, bytes / 2>(out, out_pitch, in, pitch, rows, columns);
    for (int64_t across = 0; across < columns; across += n) {
      for (int64_t down = 0; down < rows; down += n) {
        const int64_t i = down + n > rows ? rows - n : down,
                      j = across + n > columns ? columns - n : across;
        Vector square[n];
#pragma GCC unroll 16
        for (int k = 0; k < n; ++k) {
          const T* from = in + (i + k) * pitch + j;
          square[k] = load_as<Vector>(from);
          __builtin_prefetch(reinterpret_cast<const char*>(from) + 127, 0, 2);
        }
        transpose(square);
#pragma GCC unroll 16
        for (int k = 0; k < n; ++k) store_as(out + (j + k) * out_pitch + i, square[k]);
      }
    }
  }
}

}  // namespace

namespace FRAZIL_SIMD {

void transpose_matrix(void* out, int64_t out_pitch, const void* in, int64_t pitch, int64_t rows,
                      int64_t columns, int bytes) {
  with_size(bytes, [&](auto element) {
    using T = decltype(element);
    transpose_squares(static_cast<T*>(out), out_pitch, static_cast<const T*>(in), pitch, rows,
                      columns);
  });
}

void repeat(void* out, const void* values, const int64_t* places, int64_t rows, int64_t length,
            int bytes) {
  with_size(bytes, [&](auto element) {
    using T = decltype(element);
    const auto value = [=](int64_t i) {
      return static_cast<const T*>(values)[places ? places[i] : i];
    };
    if constexpr (std::is_integral_v<T>) {
      if (length * bytes >= 16) {
        return with_vector(length * bytes, [&](auto raw) {
          using Vector = typename Lanes<T, sizeof raw>::Vector;
          for (int64_t i = 0; i < rows; ++i) {
            char* to = static_cast<char*>(out) + i * length * sizeof(T);
            const Vector v = Vector{} + value(i);
            cover(length * sizeof(T), sizeof v, [=](int64_t j) { store_as(to + j, v); });
          }
        });
      }
    }
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = 0; j < length; ++j) static_cast<T*>(out)[i * length + j] = value(i);
    }
  });
}

void count_runs(int64_t* __restrict out, int64_t first, const int64_t* starts, int64_t runs,
                int64_t length, int64_t step) {
  for (int64_t i = 0; i < runs; ++i, out += length) {
    int64_t value = first + (starts ? starts[i] : 0);
    for (int64_t j = 0; j < length; ++j, value += step) out[j] = value;
  }
}

void copy_runs(void* block, void* operand, const int64_t* starts, int64_t runs, int64_t length,
               int bytes, bool writes) {
  const int64_t size = length * bytes;
  with_vector(size, [=](auto v) {
    for (int64_t i = 0; i < runs; ++i) {
      char *dense = static_cast<char*>(block) + i * size,
           *run = static_cast<char*>(operand) + starts[i] * bytes;
      char *to = writes ? run : dense, *from = writes ? dense : run;
      cover(size, sizeof v, [=](int64_t j) { store_as(to + j, load_as<decltype(v)>(from + j)); });
    }
  });
}

}  // namespace FRAZIL_SIMD
}  // namespace frazil::tensor::cpu
