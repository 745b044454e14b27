// Attention for one query a head, in one pass over the keys.
//
// Settings: kFormat ('h' float16, 'b' bfloat16 or 'f' float32); kWideBias, if the bias is float32;
// kWidth, the size of a head; kTeam, the threads that share a key, 16 bytes each; kHeads, the query
// heads of a block, which share their keys; and kMerges, for a second launch that joins what the
// blocks of a head have found.

using i64 = long long;
constexpr int kThreads = 256, kTeams = kThreads / kTeam, kLanes = kFormat == 'f' ? 4 : 8;
constexpr int kBytes = 16 / kLanes, kUnroll = 4;

struct Strided {
  const char* data;
  i64 batch, head, row;  // in bytes
};

struct Arguments {
  Strided q, k, v, bias;
  char* out;
  float *logsumexp, *partials;  // A partial is kWidth sums, their peak and their total weight.
  i64 heads, group, keys, splits;
  double scale;
};

inline float widen(unsigned short bits) {
  float value = __uint_as_float(unsigned(bits) << 16);
  if (kFormat == 'h') asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

inline void store(char* to, float value) {
  unsigned short bits;
  if constexpr (kFormat == 'f') {
    *reinterpret_cast<float*>(to) = value;
    return;
  } else if constexpr (kFormat == 'h') {
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  } else {
    const unsigned word = __float_as_uint(value);
    bits = value != value ? 0x7fff : (word + 0x7fff + (word >> 16 & 1)) >> 16;
  }
  *reinterpret_cast<unsigned short*>(to) = bits;
}

struct alignas(16) Vector {
  unsigned words[4];
  float operator[](int i) const {
    return kFormat == 'f' ? __uint_as_float(words[i % 4]) : widen(words[i / 2] >> i % 2 * 16);
  }
};

inline float lowest() { return __uint_as_float(0xff800000); }
// What weights are taken relative to. A row that is masked whole must not make inf - inf.
inline float level(float peak) { return peak == lowest() ? 0 : peak; }

// Joins `count` partials, into one more or into the result.
inline void merge(const Arguments& p, i64 head, int column, const float* partials, int count,
                  float* into) {
  float peak = lowest(), total = 0, sum = 0;
  for (int i = 0; i < count; ++i) peak = fmaxf(peak, partials[i * (kWidth + 2) + kWidth]);
  for (int i = 0; i < count; ++i) {
    const float* partial = partials + i * (kWidth + 2);
    const float factor = expf(partial[kWidth] - level(peak));
    sum = fmaf(factor, partial[column], sum);
    total = fmaf(factor, partial[kWidth + 1], total);
  }
  if (into) {
    into[column] = sum;
    if (column == 0) into[kWidth] = peak, into[kWidth + 1] = total;
    return;
  }
  store(p.out + (head * kWidth + column) * kBytes, total == 0 ? sum : sum / total);
  if (column == 0) p.logsumexp[head] = level(peak) + logf(total);
}

extern "C" __global__ void __launch_bounds__(kThreads) decode(const __grid_constant__ Arguments p) {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
  const auto partials = [&](i64 head) { return p.partials + head * p.splits * (kWidth + 2); };
  if (kMerges) {
    if (threadIdx.x < kWidth) {
      merge(p, blockIdx.x, threadIdx.x, partials(blockIdx.x), p.splits, nullptr);
    }
    return;
  }

  const int first_head = blockIdx.x * kHeads;
  const int batch = first_head / int(p.heads), head = first_head % int(p.heads);
  const int team = threadIdx.x / kTeam, member = threadIdx.x % kTeam;
  const bool works = member * kLanes < kWidth;
  const auto load = [&](const Strided& from, int head, i64 row) {
    const char* at = from.data + batch * from.batch + head * from.head + row * from.row;
    return works ? reinterpret_cast<const Vector*>(at)[member] : Vector{};
  };
  // The heads of a block share it.
  const auto bias_of = [&](i64 key) {
    if (key >= p.keys) return lowest();
    if (!p.bias.data) return 0.0f;
    const char* at = p.bias.data + batch * p.bias.batch + head * p.bias.head + key * p.bias.row;
    return kWideBias ? *reinterpret_cast<const float*>(at)
                     : widen(*reinterpret_cast<const unsigned short*>(at));
  };
  const int key_head = head / int(p.group);
  constexpr int kRound = kTeams * kUnroll;
  const i64 start = blockIdx.y * kRound + team, stride = p.splits * kRound;

  Vector q[kHeads];
  float peak[kHeads], total[kHeads] = {}, sums[kHeads][kLanes] = {}, next_bias[kUnroll];
#pragma unroll
  for (int h = 0; h < kHeads; ++h) q[h] = load(p.q, head + h, 0), peak[h] = lowest();
#pragma unroll
  for (int n = 0; n < kUnroll; ++n) next_bias[n] = bias_of(start + n * kTeams);
  for (i64 first = start; first - team < p.keys; first += stride) {
    Vector k[kUnroll] = {}, v[kUnroll] = {};
    float bias[kUnroll];
    bool shows = false;
#pragma unroll
    for (int n = 0; n < kUnroll; ++n) {
      const i64 key = first + n * kTeams;
      bias[n] = next_bias[n], next_bias[n] = bias_of(key + stride);
      // Hidden keys, as of a cache that is not full, are not read.
      if (bias[n] == lowest()) continue;
      k[n] = load(p.k, key_head, key), v[n] = load(p.v, key_head, key), shows = true;
    }
    if (!__any_sync(~0u, shows)) continue;
#pragma unroll
    for (int h = 0; h < kHeads; ++h) {
      const float old_peak = peak[h];
      float scores[kUnroll];
#pragma unroll
      for (int n = 0; n < kUnroll; ++n) {
        float dot = 0;
#pragma unroll
        for (int i = 0; i < kLanes; ++i) dot = fmaf(q[h][i], k[n][i], dot);
        for (int far = kTeam / 2; far > 0; far /= 2) dot += __shfl_xor_sync(~0u, dot, far);
        scores[n] = bias[n] == lowest() ? lowest() : bias[n] + dot * float(p.scale);
        peak[h] = fmaxf(peak[h], scores[n]);
      }
      const float fade = __expf(old_peak - level(peak[h]));
      total[h] *= fade;
#pragma unroll
      for (int i = 0; i < kLanes; ++i) sums[h][i] *= fade;
#pragma unroll
      for (int n = 0; n < kUnroll; ++n) {
        const float weight = __expf(scores[n] - level(peak[h]));
        total[h] += weight;
#pragma unroll
        for (int i = 0; i < kLanes; ++i) sums[h][i] = fmaf(weight, v[n][i], sums[h][i]);
      }
    }
  }

  __shared__ float found[kHeads][kTeams][kWidth + 2];
#pragma unroll
  for (int h = 0; h < kHeads; ++h) {
#pragma unroll
    for (int i = 0; i < kLanes; ++i) {
      if (works) found[h][team][member * kLanes + i] = sums[h][i];
    }
    if (member == 0) found[h][team][kWidth] = peak[h], found[h][team][kWidth + 1] = total[h];
  }
  __syncthreads();
  for (int i = threadIdx.x; i < kHeads * kWidth; i += kThreads) {
    const int h = i / kWidth;
    float* into = p.splits > 1 ? partials(first_head + h) + blockIdx.y * (kWidth + 2) : nullptr;
    merge(p, first_head + h, i % kWidth, found[h][0], kTeams, into);
  }
}
