// The ArgSort kernel: a stable sort of each line, on integer keys that order as the values do.
#include <algorithm>
#include <cstring>
#include <numeric>

#include "cpu/backend.h"
#include "cpu/loops.h"
#include "cpu/memory.h"
#include "cpu/pool.h"
#include "cpu/types.h"

namespace frazil::tensor::cpu {
namespace {

constexpr int64_t kCachedEntries = 1 << 16;

struct Entry {
  uint64_t key;
  int64_t position;

  bool operator<(Entry other) const {
    return key != other.key ? key < other.key : position < other.position;
  }
};

// An unsigned integer that orders as the value does, with one key for all NaNs and one for zeros.
template <class T>
uint64_t key_of(T x) {
  if constexpr (std::is_floating_point_v<T>) {
    using Bits = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
    constexpr Bits sign = Bits{1} << (8 * sizeof(T) - 1);
    Bits bits;
    std::memcpy(&bits, &x, sizeof x);
    return x != x ? Bits(~Bits{0}) : x == 0 ? sign : x < 0 ? Bits(~bits) : bits | sign;
  } else if constexpr (std::is_integral_v<T>) {
    return static_cast<uint64_t>(x) ^ uint64_t { std::is_signed_v<T> } << 63;
  } else {
    throw TypeError("argsort: complex numbers have no order; sort by a real key");
  }
}

// Keeps the first `needed` entries in a heap, which few of the later values get into.
template <class T>
void select(const T* x, int64_t n, uint64_t flip, Entry* entries, int64_t needed) {
  for (int64_t i = 0; i < needed; ++i) entries[i] = {key_of(x[i]) ^ flip, i};
  std::make_heap(entries, entries + needed);
  T last = x[entries[0].position];
  for (int64_t i = needed; i < n; ++i) {
    if constexpr (std::is_arithmetic_v<T>) {
      if (flip ? x[i] <= last : x[i] >= last) continue;
    }
    const Entry entry{key_of(x[i]) ^ flip, i};
    if (!(entry < entries[0])) continue;
    std::pop_heap(entries, entries + needed);
    entries[needed - 1] = entry;
    std::push_heap(entries, entries + needed);
    last = x[entries[0].position];
  }
  std::sort_heap(entries, entries + needed);
}

// Sorts stably, and returns whichever of the two arrays then holds the entries.
const Entry* sorted(Entry* entries, Entry* spare, int64_t n) {
  if (n < 256) {
    std::sort(entries, entries + n);
    return entries;
  }
  // A radix sort from the least byte, over the bytes in which keys differ.
  uint64_t varying = 0;
  for (int64_t i = 0; i < n; ++i) varying |= entries[i].key ^ entries[0].key;
  int64_t next[257];
  const auto deal = [&](int shift) {
    std::fill_n(next, 257, 0);
    for (int64_t i = 0; i < n; ++i) ++next[(entries[i].key >> shift & 255) + 1];
    std::partial_sum(next, next + 256, next);
    for (int64_t i = 0; i < n; ++i) spare[next[entries[i].key >> shift & 255]++] = entries[i];
    std::swap(entries, spare);
  };
  const auto sort_part = [&](int64_t first, int64_t size) {
    const Entry* result = sorted(entries + first, spare + first, size);
    if (result != entries + first) std::copy_n(result, size, entries + first);
  };
  // Many passes over a line that fits no cache cost more than first parting it by its leading bits.
  if (n > kCachedEntries && varying >> 16 != 0) {
    deal(56 - __builtin_clzll(varying));
    parallel_for(256, 1, [&](int64_t part, int64_t) {
      const int64_t first = part ? next[part - 1] : 0;
      sort_part(first, next[part] - first);
    });
    return entries;
  }
  // The three leading bytes of longer keys part nearly all of them, and what they leave is sorted
  // after.
  const int width = 64 - __builtin_clzll(varying | 1);
  const int ignored = width > 40 && n <= kCachedEntries ? width - 24 : 0;
  for (int shift = ignored; shift < width; shift += 8) {
    if ((varying >> shift & 255) != 0) deal(shift);
  }
  for (int64_t first = 0, end = 1; ignored > 0 && first < n; first = end++) {
    while (end < n && entries[end].key >> ignored == entries[first].key >> ignored) ++end;
    if (end > first + 1) sort_part(first, end - first);
  }
  return entries;
}

// Writes the first `needed` positions at which a line holds `value`, and returns how many it wrote.
// Pieces of the line are first counted, so that threads know where theirs go.
int64_t list_positions(const uint8_t* x, int64_t n, bool value, int64_t* y, int64_t step,
                       int64_t needed) {
  if (needed == 0) return 0;
  const auto holds = [value](uint8_t byte) { return (byte != 0) == value; };
  std::vector<int64_t> starts((n + kGrain - 1) / kGrain + 1);
  parallel_for(n, kGrain, [&](int64_t begin, int64_t end) {
    int count = 0;
    for (int64_t i = begin; i < end; ++i) count += holds(x[i]);
    starts[begin / kGrain + 1] = count;
  });
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  parallel_for(n, kGrain, [&](int64_t begin, int64_t) {
    const int64_t stop = std::min(starts[begin / kGrain + 1], needed);
    for (int64_t i = begin, next = starts[begin / kGrain]; next < stop; next += holds(x[i++])) {
      y[next * step] = i;
    }
  });
  return std::min(starts.back(), needed);
}

}  // namespace

void CpuBackend::run(const ArgSort& kernel) {
  Axes order(kernel.input.rank());
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin() + kernel.axis, order.begin() + kernel.axis + 1, order.end());
  const DType dtype = kernel.input.dtype;
  const View input =
      dense_as(permuted(kernel.input, order), dtype == DType::Bool ? dtype : wide_type(dtype));
  const View output = permuted(kernel.output, order);
  const int64_t n = input.shape.back(), step = output.strides.back();
  const uint64_t flip = kernel.descending ? ~uint64_t{0} : 0;
  const int64_t needed = std::min(kernel.needed, n);
  const bool selects = needed <= n / 32;
  const auto output_of = [&](int64_t line) {
    return output.data<int64_t>() +
           offset_at(line, output.shape, output.strides, output.rank() - 1);
  };

  if (dtype == DType::Bool) {
    return parallel_for(input.size() / n, grain_for(n), [&](int64_t begin, int64_t end) {
      for (int64_t line = begin; line < end; ++line) {
        int64_t written = 0;
        for (const bool value : {kernel.descending, !kernel.descending}) {
          written += list_positions(input.data<uint8_t>() + line * n, n, value,
                                    output_of(line) + written * step, step, needed - written);
        }
      }
    });
  }
  parallel_for(input.size() / n, grain_for(16 * n), [&](int64_t begin, int64_t end) {
    const Scratch<Entry> scratch(selects ? needed : 2 * n);
    Entry* entries = scratch.data();
    for (int64_t line = begin; line < end; ++line) {
      with_wide_type(input.dtype, [&](auto element) {
        const auto* x = input.data<decltype(element)>() + line * n;
        if (selects) return select(x, n, flip, entries, needed);
        for (int64_t i = 0; i < n; ++i) entries[i] = {key_of(x[i]) ^ flip, i};
      });
      const Entry* result = selects ? entries : sorted(entries, entries + n, n);
      int64_t* y = output_of(line);
      for (int64_t i = 0; i < needed; ++i) y[i * step] = result[i].position;
    }
  });
}

}  // namespace frazil::tensor::cpu
