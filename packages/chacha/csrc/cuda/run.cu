#include "cuda/run.h"

#include <algorithm>

#include "core/distinct.h"
#include "cuda/kernels.cuh"
#include "cuda/noise.cuh"
#include "samplers/select.h"

namespace frazil::chacha::gpu {
namespace {

// Below this many blocks, one general launch beats a faster kernel and a launch for the rest.
constexpr u64 kLargeJob = 1 << 18;

unsigned checked_grid(u64 grid) {
  if (grid > 0x7fffffff) throw std::invalid_argument("frazil.chacha: too many values for one call");
  return static_cast<unsigned>(grid);
}

unsigned grid_for(const Plan& plan) {
  return checked_grid((plan.slots() + kThreads - 1) / kThreads);
}

void launch_elements(Plan plan, u64 skip, Stream stream, int* invalid) {
  plan.blocks_per_row -= skip;
  if (plan.slots() == 0) return;
  with_sampler(plan, [&](auto tag) {
    using Sampler = typename decltype(tag)::type;
    elements<Sampler><<<grid_for(plan), kThreads, 0, stream>>>(plan, skip, invalid);
  });
}

// Whether every thread block of long_rows stays clear of a carry out of word 12. The counter of a
// cipher state on the device is unknown here.
bool cannot_carry(const Plan& plan, u64 span) {
  if (plan.source != Source::key) return plan.source == Source::state32;
  const u64 elements = span << plan.shift;
  return plan.first % elements == 0 && plan.granule % elements == 0;
}

// Launches an aligned plan if its rows are long enough for long_rows, and says whether they are.
template <Map M, bool kChildren = false>
bool launch_if_long(const Plan& plan, Stream stream) {
  const u64 whole = plan.count >> plan.shift;
  // More steps spread a thread's set-up further, and fewer leave less of the GPU idle at the end.
  const int most = plan.rounds == 8 ? 4 : 8;
  int steps = 1;
  while (steps < most && plan.slots() >= steps * 4 * kLargeJob && whole >= steps * 32u * kThreads) {
    steps *= 2;
  }
  const u64 span = steps * kThreads;
  const bool is_long =
      plan.slots() >= kLargeJob && whole >= 16 * span && plan.rows <= 65535 && plan.shard.axes == 0;
  if (!is_long || (plan.rows > 1 && plan.count * plan.size % 16) || !cannot_carry(plan, span)) {
    return false;
  }
  const auto kernel = plan.rounds == 20   ? long_rows<20, M, kChildren>
                      : plan.rounds == 12 ? long_rows<12, M, kChildren>
                                          : long_rows<8, M, kChildren>;
  const dim3 grid(static_cast<unsigned>(whole / span), static_cast<unsigned>(plan.rows));
  kernel<<<grid, kThreads, 0, stream>>>(plan, steps);
  launch_elements(plan, grid.x * span, stream, nullptr);
  return true;
}

template <Map M>
void launch_direct(const Plan& plan, Stream stream) {
  if (launch_if_long<M>(plan, stream)) return;
  if (plan.count * plan.size % kBlockBytes == 0) {
    whole_blocks<M><<<grid_for(plan), kThreads, 0, stream>>>(plan);
  } else {
    launch_elements(plan, 0, stream, nullptr);
  }
}

using PackedKernel = void (*)(Plan, int*);

template <class Sampler>
PackedKernel packed_floats(Type type) {
  return type == Type::float32    ? packed<Sampler, Type::float32, 16>
         : type == Type::bfloat16 ? packed<Sampler, Type::bfloat16, 16>
         : type == Type::float16  ? packed<Sampler, Type::float16, 16>
                                  : nullptr;
}

// Null where there is none: the other samplers are bound by their own arithmetic, or rare.
PackedKernel packed_kernel(const Plan& plan) {
  if (plan.kind == Kind::uniform) return packed_floats<Uniform32>(plan.type);
  if (plan.kind == Kind::normal) return packed_floats<Normal32>(plan.type);
  if (plan.kind == Kind::split) return packed<CopyWord, Type::uint32, 8>;
  if (plan.kind == Kind::bernoulli) return packed<Bernoulli, Type::bool_, 16>;
  if (plan.kind != Kind::randint || plan.size < 4) return nullptr;
  return plan.size == 4 ? packed<Randint, Type::uint32, 8> : packed<Randint, Type::uint64, 8>;
}

void launch_sampler(const Plan& plan, Stream stream, int* invalid) {
  const bool children = plan.kind == Kind::split && plan.aligned;
  if (children && launch_if_long<Map::none, true>(plan, stream)) return;
  const PackedKernel kernel = packed_kernel(plan);
  Plan whole = plan;
  whole.blocks_per_row = plan.count >> plan.shift;
  const bool worthwhile = whole.slots() >= std::min(kLargeJob, plan.slots());
  if (!kernel || !worthwhile || !plan.aligned || plan.varies ||
      (plan.rows > 1 && plan.count * plan.size % 16)) {
    return launch_elements(plan, 0, stream, invalid);
  }
  kernel<<<grid_for(whole), kThreads, 0, stream>>>(whole, invalid);
  launch_elements(plan, whole.blocks_per_row, stream, invalid);
}

// Elements for each thread block. Wide ones gather more of the slow cases at once, and narrow ones
// leave less of the GPU idle at the end.
u32 noise_width(u64 elements) {
  u32 steps = 1;
  while (steps < kMostNoiseSteps && elements >= 2 * steps * kLargeJob) steps *= 2;
  return steps * kThreads;
}

void launch_noise(const Plan& plan, Stream stream, int* invalid) {
  const u32 width = noise_width(plan.slots());
  const u64 spans = (plan.count + width - 1) / width;
  const bool gaussian = is_gaussian(plan.kind);
  const auto kernel = plan.kind == Kind::poisson ? poisson_rows
                      : plan.type == Type::float32 && plan.rounds == 20
                          ? (gaussian ? noise_rows<true, true> : noise_rows<false, true>)
                          : (gaussian ? noise_rows<true, false> : noise_rows<false, false>);
  kernel<<<checked_grid(spans * plan.rows), kThreads, 0, stream>>>(plan, static_cast<u32>(spans),
                                                                   width, invalid);
}

void launch(const Plan& plan, Stream stream, int* invalid) {
  if (plan.slots() == 0) return;
  const bool many_counts =
      plan.kind == Kind::poisson && plan.slots() >= 4 * kLargeJob && plan.count >= 4 * kThreads;
  if ((is_noise(plan.kind) || many_counts) && !plan.varies && plan.count >= kTeam) {
    launch_noise(plan, stream, invalid);
  } else if (reinterpret_cast<std::uintptr_t>(plan.out) % 16) {
    launch_elements(plan, 0, stream, invalid);
  } else if (!plan.direct) {
    launch_sampler(plan, stream, invalid);
  } else if (plan.map == Map::none) {
    launch_direct<Map::none>(plan, stream);
  } else if (plan.map == Map::uniform) {
    launch_direct<Map::uniform>(plan, stream);
  } else {
    launch_direct<Map::normal>(plan, stream);
  }
  check(CHACHA_GPU(GetLastError)(), "launching a kernel");
}

void launch_all(const std::vector<Plan>& plans, Stream stream, int* invalid) {
  if (plans.size() == 1) return launch(plans[0], stream, invalid);
  for (std::size_t done = 0; done < plans.size(); done += Leaves::kMost) {
    const std::size_t count = std::min<std::size_t>(plans.size() - done, Leaves::kMost);
    u64 elements = 0, blocks = 0;
    for (std::size_t i = 0; i < count; ++i) elements += plans[done + i].count;
    if (elements >> 31) throw std::invalid_argument("frazil.chacha: too many values for one call");
    if (elements == 0) continue;
    const u32 width = noise_width(elements);
    Leaves leaves{};
    leaves.count = static_cast<int>(count);
    for (std::size_t i = 0; i < count; ++i) {
      const Plan& plan = plans[done + i];
      blocks += (plan.count + width - 1) / width;
      leaves.leaf[i] = {plan.values, plan.params[0].data,          plan.out,
                        plan.first,  static_cast<u32>(plan.count), static_cast<u32>(blocks),
                        plan.type,   plan.params[0].type};
    }
    const auto kernel = is_gaussian(plans[0].kind) ? noise_leaves<true> : noise_leaves<false>;
    kernel<<<checked_grid(blocks), kThreads, 0, stream>>>(plans[0], leaves, width, invalid);
    check(CHACHA_GPU(GetLastError)(), "launching a kernel");
  }
}

__global__ void find_repeats(const u32* keys, u64 count, u32* out, u32* table, u64 size,
                             int* found) {
  const u64 row = u64{blockIdx.x} * kThreads + threadIdx.x;
  if (row >= count) return;
  for (int i = 0; i < 8; ++i) out[8 * row + i] = keys[8 * row + i];
  const auto claim = [table](u64 at, u32 value) { return atomicCAS(table + at, 0u, value); };
  if (is_repeat(keys, row, size, claim)) *found = 1;
}

template <class T>
T* zeroed(u64 count, Stream stream, const Scratch& scratch) {
  void* const memory = scratch(count * sizeof(T));
  if (!memory) throw std::runtime_error("frazil.chacha: the GPU is out of memory");
  check(CHACHA_GPU(MemsetAsync)(memory, 0, count * sizeof(T), stream), "clearing memory");
  return static_cast<T*>(memory);
}

// The flag's value once the stream's work is done.
bool wait_for(const int* flag, Stream stream) {
  int value = 0;
  check(CHACHA_GPU(MemcpyAsync)(&value, flag, sizeof value, CHACHA_GPU(MemcpyDeviceToHost), stream),
        "reading a flag");
  check(CHACHA_GPU(StreamSynchronize)(stream), "running a kernel");
  return value;
}

class DeviceScope {
 public:
  explicit DeviceScope(int device) : device_(device) {
    check(CHACHA_GPU(GetDevice)(&previous_), "finding the current GPU");
    check(CHACHA_GPU(SetDevice)(device), "selecting the array's GPU");
  }
  ~DeviceScope() {
    if (previous_ != device_) static_cast<void>(CHACHA_GPU(SetDevice)(previous_));
  }
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;

 private:
  int device_, previous_ = 0;
};

}  // namespace

const char* platform() {
#ifdef __HIPCC__
  return "ROCM";
#else
  return "CUDA";
#endif
}

void enqueue(const std::vector<Plan>& plans, void* stream) {
  launch_all(plans, static_cast<Stream>(stream), nullptr);
}

void run_checked(const std::vector<Plan>& plans, void* raw_stream, const Scratch& scratch) {
  const auto stream = static_cast<Stream>(raw_stream);
  int* const flag = zeroed<int>(1, stream, scratch);
  launch_all(plans, stream, flag);
  if (wait_for(flag, stream)) throw std::invalid_argument(requirement(plans[0].kind));
}

void copy_distinct(const u32* keys, u64 count, u32* out, void* raw_stream, const Scratch& scratch) {
  if (count == 0) return;
  const auto stream = static_cast<Stream>(raw_stream);
  const u64 size = table_size(count);
  int* const flag = zeroed<int>(1 + size, stream, scratch);
  const auto grid = static_cast<unsigned>((count + kThreads - 1) / kThreads);
  u32* const table = reinterpret_cast<u32*>(flag + 1);
  find_repeats<<<grid, kThreads, 0, stream>>>(keys, count, out, table, size, flag);
  check(CHACHA_GPU(GetLastError)(), "launching a kernel");
  if (wait_for(flag, stream)) throw std::invalid_argument(kRepeatedKey);
}

void enqueue_on(const Job& job, int device, void* stream) {
  const Plan plan(job);
  const bool valid = with_sampler(
      plan, [&](auto tag) -> bool { return typename decltype(tag)::type(plan, 0, 0).valid; });
  if (!valid) throw std::invalid_argument(requirement(plan.kind));
  const DeviceScope scope(device);
  CHACHA_GPU(StreamCaptureStatus) capture;
  check(CHACHA_GPU(StreamIsCapturing)(static_cast<Stream>(stream), &capture), "reading a stream");
  if (capture != CHACHA_GPU(StreamCaptureStatusNone)) {
    throw std::runtime_error(
        "chacha.Generator cannot be captured in a graph: every replay would repeat the same "
        "values. Fill the array outside the graph.");
  }
  // A kernel that strays ends the GPU's context, and with it the work of every library there.
  const u8* const out = static_cast<const u8*>(plan.out);
  const u64 bytes = plan.rows * plan.count * plan.size;
  if (bytes && !(is_known(out) && is_known(out + bytes - 1))) {
    throw std::invalid_argument("frazil.chacha: the array is not in memory that the GPU allocated");
  }
  launch(plan, static_cast<Stream>(stream), nullptr);
}

}  // namespace frazil::chacha::gpu
