// What the lanes of a warp, and the warps of a block, work out together. All of them must call.

constexpr int kWarps = kThreads / 32;

inline int lane_number() { return threadIdx.x % 32; }
inline int warp_number() { return threadIdx.x / 32; }
inline unsigned lower_lanes() { return (1u << lane_number()) - 1; }

// The lanes whose value has the same lowest `bits` bits as this lane's. __match_any_sync would take
// time for each distinct value.
__forceinline__ unsigned peers_of(unsigned value, int bits) {
  unsigned peers = ~0u;
#pragma unroll
  for (int bit = 0; bit < bits; ++bit) {
    unsigned alike;  // The same in C++ takes half as many instructions again.
    asm volatile(
        "{ .reg .pred set; setp.ne.u32 set, %1, 0; vote.sync.ballot.b32 %0, set, -1;"
        "  @!set not.b32 %0, %0; }"
        : "=r"(alike)
        : "r"(value & 1u << bit));
    peers &= alike;
  }
  return peers;
}

template <class T>
struct Prefix {
  T before, total;
};

// Sums `value` over the earlier threads of the block, and over all. A barrier must part two calls
// for one type.
template <class T>
__forceinline__ Prefix<T> block_prefix(T value) {
  __shared__ T of_warps[kWarps];
  T sum = value;
#pragma unroll
  for (int distance = 1; distance < 32; distance *= 2) {
    const T other = __shfl_up_sync(~0u, sum, distance);
    if (lane_number() >= distance) sum += other;
  }
  if (lane_number() == 31) of_warps[warp_number()] = sum;
  __syncthreads();
  Prefix<T> prefix{sum - value, 0};
#pragma unroll
  for (int warp = 0; warp < kWarps; ++warp) {
    if (warp < warp_number()) prefix.before += of_warps[warp];
    prefix.total += of_warps[warp];
  }
  return prefix;
}
