// Checks a library's product or convolution for verification.h. One launch computes a sample of the
// results directly, a row of blocks for each. Later ones compare what a routine has written.

using i64 = long long;
using u64 = unsigned long long;
enum { kX, kW, kY, kBias, kAddend, kArgument };
constexpr int kRank = 6;

struct Position {
  i64 at[kRank];
};

struct Layout {
  i64 shape[kRank], strides[kRank];

  i64 offset(const Position& position) const {
    i64 total = 0;
    for (int i = 0; i < kRank; ++i) total += position.at[i] * strides[i];
    return total;
  }
};

struct Verdict {
  u64 checksum, errors;
};

struct Arguments {
  const char* data[6];
  Layout layouts[3];  // x (N, G, C, ...), w (G, K, C, ...) and y (N, G, K, ...)
  i64 padding[3], stride[3], dilation[3];
  i64 output;  // kX, kW or kY
  i64 format;  // 'h' float16, 'b' bfloat16, 'f' float32 or 'd' float64
  i64 is_complex, gelu;
  i64 terms, samples, results;
  i64 judges;
  float2* expected;  // By sample, before the activation.
  Verdict* verdict;
};

inline u64 hash(u64 x) {
  x = (x + 1) * 0x9e3779b97f4a7c15ull;
  x = (x ^ x >> 29) * 0xbf58476d1ce4e5b9ull;
  return x ^ x >> 32;
}

inline float load_real(const Arguments& p, int operand, i64 i) {
  const char* data = p.data[operand];
  if (p.format == 'd') return reinterpret_cast<const double*>(data)[i];
  if (p.format == 'f') return reinterpret_cast<const float*>(data)[i];
  const unsigned short bits = reinterpret_cast<const unsigned short*>(data)[i];
  float value = __uint_as_float(unsigned(bits) << 16);
  if (p.format == 'h') asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

inline float2 load(const Arguments& p, int operand, i64 i) {
  if (!p.is_complex) return {load_real(p, operand, i), 0};
  return {load_real(p, operand, 2 * i), load_real(p, operand, 2 * i + 1)};
}

// Faults gather at the edges, so a coordinate is often the first or the last.
inline Position position_of(const Layout& layout, int sample) {
  Position position;
  for (int i = 0; i < kRank; ++i) {
    const u64 bits = hash(kRank * sample + i);
    const double fraction = bits % 8 == 0 ? 0 : bits % 8 == 1 ? 1 : (bits >> 11) * 0x1p-53;
    position.at[i] = min(i64(fraction * layout.shape[i]), layout.shape[i] - 1);
  }
  return position;
}

// One of the products that the result at `out` sums, or zero where it falls in the padding.
inline float2 term(const Arguments& p, const Position& out, unsigned number) {
  const Layout &x = p.layouts[kX], &w = p.layouts[kW], &y = p.layouts[kY];
  // The term's number is a channel or an image, and then a place along each spatial axis.
  const Layout& window = p.output == kW ? y : w;
  i64 inner[3];
  for (int i = 2; i >= 0; --i) {
    const unsigned extent = window.shape[3 + i];
    inner[i] = number % extent;
    number /= extent;
  }
  const i64 outer = number;

  const bool of_w = p.output == kW;
  const i64 n = of_w ? outer : out.at[0], g = out.at[of_w ? 0 : 1];
  const i64 k = of_w ? out.at[1] : p.output == kY ? out.at[2] : outer;
  const i64 c = p.output == kY ? outer : out.at[2];
  Position in_x{{n, g, c}}, in_w{{g, k, c}}, in_y{{n, g, k}};
  for (int i = 0; i < 3; ++i) {
    const i64 tap = in_w.at[3 + i] = of_w ? out.at[3 + i] : inner[i];
    const i64 shift = tap * p.dilation[i] - p.padding[i];
    const i64 place = p.output == kX ? int(out.at[3 + i] - shift) / int(p.stride[i])
                      : of_w         ? inner[i]
                                     : out.at[3 + i];
    const i64 pixel = place * p.stride[i] + shift;
    if (u64(pixel) >= u64(x.shape[3 + i]) || u64(place) >= u64(y.shape[3 + i])) return {0, 0};
    if (p.output == kX && pixel != out.at[3 + i]) return {0, 0};
    in_x.at[3 + i] = pixel;
    in_y.at[3 + i] = place;
  }
  const float2 a = p.output == kX ? load(p, kY, y.offset(in_y)) : load(p, kX, x.offset(in_x));
  const float2 b = of_w ? load(p, kY, y.offset(in_y)) : load(p, kW, w.offset(in_w));
  return {a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x};
}

template <class T>
inline void add_across_warp(T* total, T value) {
  for (int far = 16; far > 0; far /= 2) value += __shfl_xor_sync(~0u, value, far);
  if (threadIdx.x % 32 == 0 && value != 0) atomicAdd(total, value);
}

inline void expect(const Arguments& p) {
  const Position out = position_of(p.layouts[p.output], blockIdx.x);
  float2 sum = {0, 0};
  const auto add = [&](float2 value) { sum.x += value.x, sum.y += value.y; };
  const i64 first = blockIdx.y * blockDim.x + threadIdx.x;
#pragma unroll 1
  for (i64 i = first; i < p.terms; i += gridDim.y * blockDim.x) add(term(p, out, i));
  if (first == 0 && p.data[kBias]) add(load(p, kBias, out.at[2]));
  if (first == 0 && p.data[kAddend]) add(load(p, kAddend, p.layouts[kY].offset(out)));
  add_across_warp(&p.expected[blockIdx.x].x, sum.x);
  add_across_warp(&p.expected[blockIdx.x].y, sum.y);
}

// A plain sum is within half a unit in the last place. An epilogue may round it to 16 bits twice,
// which still leaves those up to 128 as they are. The GELU of an integer is within a quarter of its
// positive part.
inline void judge(const Arguments& p, int operand, bool gelu) {
  const i64 first = blockIdx.x * blockDim.x + threadIdx.x, step = gridDim.x * blockDim.x;
  const bool plain = !p.gelu && !p.data[kBias] && !p.data[kAddend];
  const float half_unit = p.format == 'b' ? 0x1p-8f : p.format == 'h' ? 0x1p-11f : 0;
  const auto differs = [&](float found, float wanted) {
    if (gelu) wanted = fmaxf(wanted, 0);
    const float power_of_two = __uint_as_float(__float_as_uint(wanted) & 0x7f800000);
    const float bound = half_unit * (plain ? power_of_two : 2 * fabsf(wanted)) + (gelu ? 0.25f : 0);
    return !(fabsf(found - wanted) <= bound);
  };
  const Layout& layout = p.layouts[p.output];
  u64 checksum = 0, errors = 0;
#pragma unroll 1
  for (i64 i = first; i < p.samples; i += step) {
    const float2 found = load(p, operand, layout.offset(position_of(layout, i)));
    errors += differs(found.x, p.expected[i].x) || differs(found.y, p.expected[i].y);
  }
#pragma unroll 4
  for (i64 i = first; i < p.results << p.is_complex; i += step) {
    const float found = load_real(p, operand, i);
    errors += found != found;
    checksum += hash(i) * i64(__float2int_rn(fminf(fmaxf(found, -128), 128)));
  }
  add_across_warp(&p.verdict->checksum, checksum);
  add_across_warp(&p.verdict->errors, errors);
}

extern "C" __global__ void verify(const __grid_constant__ Arguments p) {
  if (!p.judges) return expect(p);
#pragma unroll 1
  for (int i = 0; i < (p.data[kArgument] ? 2 : 1); ++i) {
    judge(p, i == 0 ? p.output : kArgument, i == 0 && p.gelu);
  }
}
