#include "cpu/run.h"

#ifdef __linux__
#include <sched.h>
#include <sys/mman.h>
#endif

#include <algorithm>
#include <stdexcept>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "core/distinct.h"
#include "cpu/kernel.h"
#include "samplers/select.h"

namespace frazil::chacha::cpu {
namespace {

// Rows shorter than this share vectors with their neighbours.
constexpr u64 kLongRow = 32;

// Writes `bytes` of a row's mapped blocks, from block `index` on.
void generate(const Plan& plan, u64 row, u64 index, u64 bytes, void* out) {
  for (u8* to = static_cast<u8*>(out); bytes;) {
    u32 state[kBlockWords];
    plan.state(row, index, state);
    const u64 until_carry = (u64{1} << 32) - state[12];
    const u64 part = std::min(bytes, until_carry * kBlockBytes);
    FRAZIL_SIMD_SELECT(consecutive)(plan.map, plan.rounds, state, part, to);
    index += until_carry, to += part, bytes -= part;
  }
}

// The states of `count` slots, from a row's block `column` on. Lanes past them are set too.
void gather_states(const Plan& plan, u64 row, u64 column, u64 count, Batch& batch) {
  u32 state[kBlockWords];
  plan.state(row, 0, state);
  for (u64 lane = 0; lane < count; lane += 16) {
    for (int w = 0; w < kBlockWords; ++w) std::fill_n(batch.words[w] + lane, 16, state[w]);
  }
  // The usual case, many keys under vmap, differs only in the key and the counter.
  const bool only_keys =
      plan.source == Source::key && plan.key_per_row && plan.stride == 0 && plan.shard.axes == 0;
  const u64 width = plan.blocks_per_row, first = plan.first >> plan.shift;
  const u64 step = 8 * plan.key_items.step;
  for (u64 i = 0; i < count; ++i) {
    if (only_keys) {
      const u32* key = plan.keys + row * step;
      for (int w = 0; w < 8; ++w) batch.words[4 + w][i] = key[w];
      batch.words[12][i] = static_cast<u32>(first + column);
      batch.words[13][i] = static_cast<u32>((first + column) >> 32);
    } else {
      plan.state(row, (plan.start(row) >> plan.shift) + column, state);
      for (int w = 0; w < kBlockWords; ++w) batch.words[w][i] = state[w];
    }
    if (++column == width) column = 0, ++row;
  }
}

// Calls use(row, first, count, words) with the mapped blocks [first, first + count) of a row,
// counted from the row's own first block, until the slots are done.
template <class Use>
void for_each_run(const Plan& plan, u64 begin, u64 end, Use use) {
  alignas(64) u32 words[kBatch * kBlockWords];
  const u64 width = plan.blocks_per_row;
  u64 row = begin / width, column = begin % width;
  auto advance = [width](u64& r, u64& c, u64 n) {
    if ((c += n) == width) c = 0, ++r;
  };
  if (width >= kLongRow || plan.rows == 1) {
    for (u64 n; begin < end; begin += n, advance(row, column, n)) {
      n = std::min({end - begin, width - column, u64{kBatch}});
      generate(plan, row, (plan.start(row) >> plan.shift) + column, n * kBlockBytes, words);
      use(row, column, n, words);
    }
    return;
  }
  for (; begin < end; begin += kBatch) {
    const u64 count = std::min(end - begin, u64{kBatch});
    Batch batch;
    gather_states(plan, row, column, count, batch);
    FRAZIL_SIMD_SELECT(unrelated)(plan.map, plan.rounds, batch, count, words);
    for (u64 i = 0, n; i < count; i += n, advance(row, column, n)) {
      n = std::min(count - i, width - column);
      use(row, column, n, words + i * kBlockWords);
    }
  }
}

void run_direct(const Plan& plan, u64 begin, u64 end) {
  const u64 width = plan.blocks_per_row, row_bytes = plan.count * plan.size;
  auto target = [&](u64 row, u64 column) {
    return static_cast<u8*>(plan.out) + row * row_bytes + column * kBlockBytes;
  };
  auto bytes = [&](u64 column, u64 n) {
    return std::min(n * kBlockBytes, row_bytes - column * kBlockBytes);
  };
  if (width < kLongRow && plan.rows > 1) {
    return for_each_run(plan, begin, end, [&](u64 row, u64 column, u64 n, const u32* words) {
      if (row_bytes == 4) return void(std::memcpy(target(row, 0), words, 4));  // Without a call.
      std::memcpy(target(row, column), words, bytes(column, n));
    });
  }
  for (u64 n; begin < end; begin += n) {
    const u64 row = begin / width, column = begin % width;
    n = std::min(end - begin, width - column);
    const u64 index = (plan.start(row) >> plan.shift) + column;
    generate(plan, row, index, bytes(column, n), target(row, column));
  }
}

// Whole child keys: the first half of each block.
void run_children(const Plan& plan, u64 begin, u64 end) {
  u32* out = static_cast<u32*>(plan.out) + 8 * begin;
  const u64 width = plan.blocks_per_row;
  if (width < kLongRow) {
    return for_each_run(plan, begin, end, [&](u64, u64, u64 n, const u32* words) {
      for (; n; --n, out += 8, words += kBlockWords) std::memcpy(out, words, 32);
    });
  }
  for (u64 n; begin < end; begin += n, out += 8 * n) {
    const u64 row = begin / width, column = begin % width;
    u32 state[kBlockWords];
    plan.state(row, (plan.start(row) >> plan.shift) + column, state);
    n = std::min({end - begin, width - column, (u64{1} << 32) - state[12]});
    FRAZIL_SIMD_SELECT(children)(plan.rounds, state, n, out);
  }
}

// Noise with one scale for each row. Here a slot is an element.
bool run_noise(const Plan& plan, u64 begin, u64 end) {
  constexpr u64 kMost = kMostNoise;
  const bool gaussian = is_gaussian(plan.kind);
  for (u64 n; begin < end; begin += n) {
    const u64 row = begin / plan.count, column = begin % plan.count;
    const NoiseGrid grid(plan.kind, plan.type, plan.params[0].real(row, begin));
    if (!grid.valid) return false;
    const u64 index = plan.start(row) + column;
    u32 state[kBlockWords];
    plan.state(row, index, state);
    n = std::min({end - begin, plan.count - column, kMost, (u64{1} << 32) - state[12]});
    const u8* values = static_cast<const u8*>(plan.values);
    if (values) values += begin * plan.size;
    u8* out = static_cast<u8*>(plan.out) + begin * plan.size;
    if (grid.steps == 0) {
      std::memmove(out, values, n * plan.size);
      continue;
    }
    alignas(64) double noise[kMost];
    u32 open[kMost];
    const auto quick = FRAZIL_SIMD_SELECT(quick_noise);
    for (int left = quick(gaussian, grid.steps, plan.rounds, state, n, noise, open); left--;) {
      const u32 i = open[left];
      u32 words[kBlockWords];
      extra_block(plan, row, index + i, 0, words);
      const Element e{plan, plan.type, words, 0, row, index + i, begin + i};
      noise[i] =
          gaussian ? discrete_noise<true>(e, grid.steps) : discrete_noise<false>(e, grid.steps);
    }
    alignas(64) u8 sums[8 * kMost];  // In place, the compiler would not use its vector loop.
    FRAZIL_SIMD_SELECT(add_noise)(grid, plan.type, n, values, noise, sums);
    std::memcpy(out, sums, n * plan.size);
  }
  return true;
}

// Elements [from, to) of a row's stream. `words` holds their blocks, from element `base` on.
// The element size is a constant, which takes its branches out of the loop.
template <class Sampler, int kSize>
bool sample_run(const Plan& plan, u64 row, u64 base, u64 from, u64 to, const u32* words) {
  const int shift = plan.shift, mask = (1 << shift) - 1;
  const bool varies = plan.varies;
  const Type type = plan.type;
  void* const out = plan.out;
  u64 offset = row * plan.count + (from - plan.start(row));
  Sampler sampler(plan, row, offset);
  for (u64 index = from; index < to; ++index, ++offset) {
    if (varies) sampler = Sampler(plan, row, offset);
    if (!sampler.valid) return false;
    const u32* block = words + ((index - base) >> shift) * kBlockWords;
    const int place = static_cast<int>(index & mask);
    store(out, offset, kSize, sampler(Element{plan, type, block, place, row, index, offset}));
  }
  return true;
}

// The same for whole candidates of a choice, whose four elements share a score and a noise.
bool rank_run(const Plan& plan, u64 row, u64 base, u64 from, u64 to, const u32* words) {
  double noise[4 * kBatch];
  const int count = static_cast<int>((to - from) / 4);
  FRAZIL_SIMD_SELECT(gumbels)(words + (from - base), count, noise);
  u64 offset = row * plan.count + (from - plan.start(row));
  for (int i = 0; i < count; ++i, offset += 4) {
    const GumbelRank rank(plan, row, offset);
    if (!rank.valid) return false;
    u32 digits[4];
    for (int place = 0; place < 4; ++place) digits[place] = rank.digit(noise[i], place);
    std::memcpy(static_cast<u32*>(plan.out) + offset, digits, sizeof digits);
  }
  return true;
}

using SampleRun = bool (*)(const Plan&, u64, u64, u64, u64, const u32*);

SampleRun select_run(const Plan& plan) {
  const bool in_fours = (plan.first | plan.granule | plan.count) % 4 == 0;
  if (plan.kind == Kind::exponential_mechanism && in_fours) return rank_run;
  return with_sampler(plan, [&](auto tag) -> SampleRun {
    using Sampler = typename decltype(tag)::type;
    return plan.size == 1   ? sample_run<Sampler, 1>
           : plan.size == 2 ? sample_run<Sampler, 2>
           : plan.size == 4 ? sample_run<Sampler, 4>
                            : sample_run<Sampler, 8>;
  });
}

// A large fresh output spends more time in page faults than in ChaCha.
void ask_for_huge_pages([[maybe_unused]] const Plan& plan) {
#ifdef MADV_HUGEPAGE
  constexpr std::uintptr_t kPage = 2 << 20;
  const auto address = reinterpret_cast<std::uintptr_t>(plan.out);
  const std::uintptr_t begin = (address + kPage - 1) & ~(kPage - 1);
  const std::uintptr_t end = (address + plan.rows * plan.count * plan.size) & ~(kPage - 1);
  if (end > begin + kPage) madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
#endif
}

// A chunk is at least some 30 µs of work, which repays waking a thread. In a large output it is a
// huge page or more, so that threads do not queue to fault the same one.
u64 chunk_slots(const Plan& plan) {
  const bool cheap = plan.direct || plan.kind == Kind::split || is_noise(plan.kind);
  return std::clamp<u64>(plan.slots() / 64, cheap ? 4096 : 1024, 65536);
}

int usable_cores() {
#ifdef __linux__
  cpu_set_t set;
  if (sched_getaffinity(0, sizeof set, &set) == 0) return CPU_COUNT(&set);
#endif
  return std::thread::hardware_concurrency();
}

}  // namespace

bool run_slots(const Plan& plan, u64 begin, u64 end) {
  if (begin >= end) return true;
  if (plan.direct) return run_direct(plan, begin, end), true;
  const bool children = plan.kind == Kind::split || plan.kind == Kind::fold_in;
  if (children && plan.aligned && plan.count % 8 == 0) return run_children(plan, begin, end), true;
  if (is_noise(plan.kind) && !plan.varies && plan.count >= 4) return run_noise(plan, begin, end);
  const SampleRun sample = select_run(plan);
  bool valid = true;
  for_each_run(plan, begin, end, [&](u64 row, u64 column, u64 n, const u32* words) {
    const u64 start = plan.start(row), base = ((start >> plan.shift) + column) << plan.shift;
    const u64 from = std::max(base, start);
    const u64 to = std::min(base + (n << plan.shift), start + plan.count);
    if (from < to) valid &= sample(plan, row, base, from, to, words);
  });
  return valid;
}

Work::Work(const Plan& plan) : plan_(plan), chunk_(chunk_slots(plan)) { ask_for_huge_pages(plan); }

double Work::chunks(const Plan& plan) {
  return static_cast<double>(plan.slots()) / chunk_slots(plan);
}

int Work::threads(i64 available) const {
  if (!FRAZIL_THREADS) return 1;
  return std::max<i64>(1, std::min<i64>(available, plan_.slots() / chunk_));
}

bool Work::drain() {
  bool valid = true;
  for (u64 begin; (begin = next_.fetch_add(chunk_, std::memory_order_relaxed)) < plan_.slots();) {
    valid &= run_slots(plan_, begin, std::min(begin + chunk_, plan_.slots()));
  }
  return valid;
}

void require_distinct(const u32* keys, u64 count) {
  std::vector<u32> table(table_size(count));
  const auto claim = [&](u64 at, u32 value) {
    return table[at] ? table[at] : std::exchange(table[at], value);
  };
  for (u64 row = 0; row < count; ++row) {
    if (is_repeat(keys, row, table.size(), claim)) throw std::invalid_argument(kRepeatedKey);
  }
}

void run(const Job& job) {
  Work work{Plan(job)};
  std::atomic<bool> valid = true;
  auto drain = [&] {
    if (!work.drain()) valid = false;
  };
  std::vector<std::thread> threads;
  const int wanted = work.threads(2) > 1 ? work.threads(usable_cores()) : 1;
  threads.reserve(wanted - 1);
  try {
    for (int i = 1; i < wanted; ++i) threads.emplace_back(drain);
  } catch (const std::system_error&) {
    // Out of threads: those that started, and this one, do all the chunks.
  }
  drain();
  for (std::thread& thread : threads) thread.join();
  if (!valid) throw std::invalid_argument(requirement(job.kind));
}

}  // namespace frazil::chacha::cpu
