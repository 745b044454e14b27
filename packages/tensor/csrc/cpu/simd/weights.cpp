// The loops of weights.h, built once per instruction set.
#include "cpu/weights.h"

#include "cpu/simd/lanes.h"

namespace frazil::tensor::cpu {
namespace {

// kLanes integers of 8 or 16 bits. GCC's own conversion goes lane by lane.
template <class T>
FRAZIL_INLINE Ints load_extended(const char* p) {
#if FRAZIL_SIMD_BYTES == 64
  if (sizeof(T) == 2) return (Ints)_mm512_cvtepi16_epi32(_mm256_loadu_si256((const __m256i*)p));
  return (Ints)_mm512_cvtepi8_epi32(_mm_loadu_si128((const __m128i*)p));
#elif FRAZIL_SIMD_BYTES == 32
  if (sizeof(T) == 2) return (Ints)_mm256_cvtepi16_epi32(_mm_loadu_si128((const __m128i*)p));
  return (Ints)_mm256_cvtepi8_epi32(_mm_loadl_epi64((const __m128i*)p));
#else
  T narrow __attribute__((vector_size(kLanes * sizeof(T))));
  __builtin_memcpy(&narrow, p, sizeof narrow);
  return __builtin_convertvector(narrow, Ints);
#endif
}

FRAZIL_INLINE Floats as_floats(Ints x) { return __builtin_convertvector(x, Floats); }

FRAZIL_INLINE float sum_of_lanes(Floats x) {
  typedef float Four __attribute__((vector_size(16)));
  Four sum = {};
#pragma GCC unroll 4
  for (int i = 0; i < kLanes; i += 4) sum += Four{x[i], x[i + 1], x[i + 2], x[i + 3]};
  return (sum[0] + sum[2]) + (sum[1] + sum[3]);
}

template <DType dtype>
constexpr bool kIsQuantized = dtype == DType::Int8 || dtype == DType::UInt8;
template <DType dtype>
constexpr int kBitsOf = dtype == DType::UInt8 ? 4 : 8 * size_of(dtype);

template <DType dtype>
FRAZIL_INLINE Floats load_floats(const char* p) {
  if constexpr (dtype == DType::Float32) {
    return load(reinterpret_cast<const float*>(p));
  } else if constexpr (dtype == DType::BFloat16) {
    return (Floats)((Words)load_extended<int16_t>(p) << 16);
  } else {
    const Ints bits = load_extended<int16_t>(p), magnitude = bits & 0x7fff;
    const Ints normal = (magnitude << 13) + (112 << 23) + ((magnitude >= 0x7c00) & (112 << 23));
    const Floats subnormal = as_floats(magnitude) * 0x1p-24f;
    return with_sign_of(magnitude < 0x400 ? subnormal : (Floats)normal, (Floats)bits);
  }
}

// One group of one row. Floats are taken in groups too, of two vectors.
template <DType dtype>
struct Group {
  Group() = default;
  FRAZIL_INLINE Group(const WeightRows& w, int64_t row, int64_t index, int64_t half)
      : data(w.data + row * w.pitch + index * half * kBitsOf<dtype> / 4) {
    if constexpr (kIsQuantized<dtype>) {
      scale = splat(w.scales[row * w.groups + index]);
      offset = splat(w.offsets[row * w.groups + index]);
    }
  }

  // The values from j in each half.
  FRAZIL_INLINE void read(int64_t j, int64_t half, Floats& first, Floats& second) const {
    if constexpr (dtype == DType::UInt8) {
      const Ints pairs = load_extended<int8_t>(data + j);
      first = nibble(pairs), second = nibble(pairs >> 4);
    } else if constexpr (dtype == DType::Int8) {
      first = as_floats(load_extended<int8_t>(data + j)) * scale + offset;
      second = as_floats(load_extended<int8_t>(data + half + j)) * scale + offset;
    } else {
      first = load_floats<dtype>(data + j * size_of(dtype));
      second = load_floats<dtype>(data + (half + j) * size_of(dtype));
    }
  }

  // The value of the low four bits.
  FRAZIL_INLINE Floats nibble(Ints x) const {
#if FRAZIL_SIMD_BYTES == 64
    const Floats levels = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return _mm512_permutexvar_ps((__m512i)x, levels * scale + offset);
#else
    return as_floats(x & 15) * scale + offset;
#endif
  }

  const char* data;
  Floats scale, offset;
};

struct Operands {
  const float* x;
  int64_t x_pitch;
  const float* bias;
  float* y;
  int64_t y_pitch;
};

// `rows` rows of the weight, `apart` from each other, against `vectors` vectors.
template <DType dtype, int rows, int vectors>
FRAZIL_INLINE void multiply_tile(const WeightRows& w, int64_t row, int64_t apart,
                                 const Operands& o) {
  const int64_t groups = kIsQuantized<dtype> ? w.groups : w.depth / (2 * kLanes);
  const int64_t half = kIsQuantized<dtype> ? w.depth / groups / 2 : kLanes;
  Floats sums[rows][vectors] = {};
  const auto add = [&](int r, const float* x, int64_t pitch, Floats first, Floats second)
                       __attribute__((always_inline)) {
#pragma GCC unroll 4
                         for (int i = 0; i < vectors; ++i) {
                           sums[r][i] += first * load(x + i * pitch);
                           sums[r][i] += second * load(x + i * pitch + half);
                         }
                       };
  for (int64_t g = 0; g < groups; ++g) {
    Group<dtype> group[rows];
#pragma GCC unroll 8
    for (int r = 0; r < rows; ++r) group[r] = {w, row + r * apart, g, half};
    int64_t j = 0;
    do {
#pragma GCC unroll 8
      for (int r = 0; r < rows; ++r) {
        Floats first, second;
        group[r].read(j, half, first, second);
        add(r, o.x + 2 * half * g + j, o.x_pitch, first, second);
      }
    } while ((j += kLanes) < half);
  }
  if constexpr (!kIsQuantized<dtype>) {
    // What fills no group is padded with zeros.
    if (const int64_t done = groups * 2 * kLanes, left = w.depth - done; left > 0) {
      float x[vectors][2 * kLanes] = {};
      for (int i = 0; i < vectors; ++i) {
        __builtin_memcpy(x[i], o.x + i * o.x_pitch + done, left * sizeof(float));
      }
#pragma GCC unroll 8
      for (int r = 0; r < rows; ++r) {
        alignas(float) char tail[2 * kVectorBytes] = {};
        __builtin_memcpy(tail, w.data + (row + r * apart) * w.pitch + done * size_of(dtype),
                         left * size_of(dtype));
        add(r, x[0], 2 * kLanes, load_floats<dtype>(tail),
            load_floats<dtype>(tail + kLanes * size_of(dtype)));
      }
    }
  }
#pragma GCC unroll 8
  for (int r = 0; r < rows; ++r) {
    const int64_t j = row + r * apart;
#pragma GCC unroll 4
    for (int i = 0; i < vectors; ++i) {
      o.y[i * o.y_pitch + j] = sum_of_lanes(sums[r][i]) + (o.bias ? o.bias[j] : 0);
    }
  }
}

template <DType dtype, int rows>
void multiply_vectors(const WeightRows& w, int64_t row, int64_t apart, Operands o, int64_t count) {
  for (; count >= 4; count -= 4, o.x += 4 * o.x_pitch, o.y += 4 * o.y_pitch) {
    multiply_tile<dtype, rows, 4>(w, row, apart, o);
  }
  if (count == 3) multiply_tile<dtype, rows, 3>(w, row, apart, o);
  if (count == 2) multiply_tile<dtype, rows, 2>(w, row, apart, o);
  if (count == 1) multiply_tile<dtype, rows, 1>(w, row, apart, o);
}

// A tile's rows are far apart, so that memory is read in a few long streams, which the processor
// fetches ahead.
template <DType dtype>
void multiply(const WeightRows& w, const Operands& o, int64_t vectors) {
  constexpr int kRows = kVectorBytes == 64 ? 4 : 2;
  const int64_t apart = w.count / kRows;
  for (int64_t row = 0; row < apart; ++row) {
    multiply_vectors<dtype, kRows>(w, row, apart, o, vectors);
  }
  for (int64_t row = apart * kRows; row < w.count; ++row) {
    multiply_vectors<dtype, 1>(w, row, 0, o, vectors);
  }
}

// Adds `rows` rows of the weight, `apart` from each other, to each result.
template <DType dtype, int rows>
void add_rows(const WeightRows& w, int64_t row, int64_t apart, const Operands& o, int64_t vectors) {
  const int64_t whole = w.depth / kLanes * kLanes, left = w.depth - whole;
  const char* data = w.data + row * w.pitch;
  const int64_t pitch = apart * w.pitch;
  for (int64_t i = 0; i < vectors; ++i) {
    float* y = o.y + i * o.y_pitch;
    Floats x[rows];
    for (int r = 0; r < rows; ++r) x[r] = splat(o.x[i * o.x_pitch + row + r * apart]);
    for (int64_t j = 0; j < whole; j += kLanes) {
      Floats sum = {};
#pragma GCC unroll 8
      for (int r = 0; r < rows; ++r) {
        sum += x[r] * load_floats<dtype>(data + r * pitch + j * size_of(dtype));
      }
      store(y + j, load(y + j) + sum);
    }
    if (left == 0) continue;
    Floats sum = {};
    for (int r = 0; r < rows; ++r) {
      alignas(float) char tail[kVectorBytes] = {};
      __builtin_memcpy(tail, data + r * pitch + whole * size_of(dtype), left * size_of(dtype));
      sum += x[r] * load_floats<dtype>(tail);
    }
    for (int j = 0; j < left; ++j) y[whole + j] += sum[j];
  }
}

template <DType dtype>
void combine(const WeightRows& w, const Operands& o, int64_t vectors) {
  constexpr int kRows = 8;
  for (int64_t i = 0; i < vectors; ++i) {
    for (int64_t j = 0; j < w.depth; ++j) o.y[i * o.y_pitch + j] = o.bias ? o.bias[j] : 0;
  }
  const int64_t apart = w.count / kRows;
  for (int64_t row = 0; row < apart; ++row) add_rows<dtype, kRows>(w, row, apart, o, vectors);
  for (int64_t row = apart * kRows; row < w.count; ++row) add_rows<dtype, 1>(w, row, 0, o, vectors);
}

template <DType dtype>
void unpack(const WeightRows& w, float* values) {
  const int64_t half = w.depth / w.groups / 2;
  for (int64_t row = 0; row < w.count; ++row) {
    for (int64_t g = 0; g < w.groups; ++g, values += 2 * half) {
      const Group<dtype> group(w, row, g, half);
      for (int64_t j = 0; j < half; j += kLanes) {
        Floats first, second;
        group.read(j, half, first, second);
        store(values + j, first);
        store(values + half + j, second);
      }
    }
  }
}

}  // namespace

void FRAZIL_SIMD::multiply_rows(const WeightRows& w, const float* x, int64_t x_pitch,
                                int64_t vectors, const float* bias, float* y, int64_t y_pitch) {
  const Operands o{x, x_pitch, bias, y, y_pitch};
  switch (w.dtype) {
      // clang-format off
    case DType::Int8: return multiply<DType::Int8>(w, o, vectors);
    case DType::UInt8: return multiply<DType::UInt8>(w, o, vectors);
    case DType::Float16: return multiply<DType::Float16>(w, o, vectors);
    case DType::BFloat16: return multiply<DType::BFloat16>(w, o, vectors);
    default: return multiply<DType::Float32>(w, o, vectors);
      // clang-format on
  }
}

void FRAZIL_SIMD::combine_rows(const WeightRows& w, const float* x, int64_t x_pitch,
                               int64_t vectors, const float* bias, float* y, int64_t y_pitch) {
  const Operands o{x, x_pitch, bias, y, y_pitch};
  if (w.dtype == DType::Float16) return combine<DType::Float16>(w, o, vectors);
  if (w.dtype == DType::BFloat16) return combine<DType::BFloat16>(w, o, vectors);
  combine<DType::Float32>(w, o, vectors);
}

void FRAZIL_SIMD::unpack_rows(const WeightRows& w, float* values) {
  w.dtype == DType::Int8 ? unpack<DType::Int8>(w, values) : unpack<DType::UInt8>(w, values);
}

}  // namespace frazil::tensor::cpu
