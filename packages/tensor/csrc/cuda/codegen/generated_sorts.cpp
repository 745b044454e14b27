// Chooses among the four kernels for ArgSort, and plans their launches.
#include <algorithm>
#include <utility>

#include "cuda/codegen/generated.h"
#include "cuda/codegen/source.h"

namespace frazil::tensor::cuda {
namespace {

constexpr int64_t kLargeSort = 1 << 19;
constexpr int64_t kMostSelected = 64;
// Below these, merging takes fewer launches than a radix sort, or fewer passes over memory.
constexpr int64_t kRadixElements = 1 << 20, kRadixLength = 1 << 15;
constexpr int64_t kLargeRadixSort = 1 << 23;
constexpr int64_t kPartitionLength = 1 << 11;

// A launch with the settings and arguments of device/keys.cuh.
struct Sorting : Launch {
  Sorting(const KernelTemplate& form, const ArgSort& kernel)
      : Launch(form, operands_of({kernel.input}, {kernel.output}), kernel.input.size()),
        length(kernel.input.shape[kernel.axis]),
        lines(kernel.input.size() / length),
        needed(std::min(kernel.needed, length)),
        long_keys(size_of(kernel.input.dtype) == 8) {
    const View& input = kernel.input;
    const Loop loop(input.shape, without(traversal_order(input), kernel.axis), operands);
    add_operands(loop, 1);
    add_loop("Lines", loop);
    set_type("Element", type_name(input.dtype));
    set_type("Key", long_keys ? "u64" : "unsigned");
    add({length, input.strides[kernel.axis], kernel.output.strides[kernel.axis], kernel.descending,
         needed});
  }

  Shape pairs(int64_t count) const { return {count, long_keys || wide ? 2 : 1}; }  // of int64

  const int64_t length, lines, needed;
  const bool long_keys;
};

}  // namespace

void GeneratedKernels::run(const ArgSort& kernel) {
  const int64_t length = kernel.input.shape[kernel.axis];
  if (kernel.input.dtype == DType::Bool && length >= kPartitionLength) return partition(kernel);
  if (kernel.needed <= std::min(kMostSelected, length / 8) && length >= 64) return select(kernel);
  if (kernel.input.size() >= kRadixElements && length >= kRadixLength && try_radix_sort(kernel))
    return;
  merge_sort(kernel);
}

void GeneratedKernels::merge_sort(const ArgSort& kernel) {
  Sorting sort(kSort, kernel);
  const int64_t length = sort.length;
  // Large tiles need fewer merges, and small ones spread little work over more processors.
  const int items = sort.elements >= kLargeSort && !sort.long_keys && !sort.wide ? 16 : 8;
  const int64_t tile = items * kThreads;
  sort.set("kItems", items);

  View from, to;
  const auto pass = [&](int64_t blocks, int64_t run, bool last) {
    if (!last && !to.buffer) to = empty(sort.pairs(sort.elements), DType::Int64);
    Launch step = sort;
    step.blocks = blocks;
    step.add({run, address_of(from), last ? 0 : address_of(to)});
    launch(step);
    std::swap(from, to);
  };
  const int64_t run = next_power_of_two(std::min(length, tile));
  pass(ceil_div(sort.lines, tile / run) * ceil_div(length, tile), run, length <= tile);
  for (int64_t merged = tile; merged < length; merged *= 2) {
    pass(sort.lines * ceil_div(length, tile), merged, 2 * merged >= length);
  }
}

bool GeneratedKernels::try_radix_sort(const ArgSort& kernel) {
  enum Phase { kMeasure, kCount, kSum, kDeal };
  constexpr int64_t kDigits = 256;
  Sorting sort(kRadix, kernel);
  if (sort.wide) return false;
  const DType dtype = kernel.input.dtype;
  const bool ranged = !is_kind(dtype, kFloat);
  const int low_bits = dtype == DType::BFloat16 ? 16 : dtype == DType::Float16 ? 13 : 0;
  const int passes = low_bits ? ceil_div(32 - low_bits, 8) : size_of(dtype);
  const int64_t entry_bytes = sort.long_keys ? 12 : 8, counting_bytes = 11 << 10;
  // Large tiles are written faster, if there are enough of them and two fit on a processor.
  constexpr int64_t kMostItems = 32;
  const bool large =
      sort.elements >= kLargeRadixSort &&
      2 * (kMostItems * kThreads * entry_bytes + counting_bytes) <= hardware_.shared_bytes;
  const int64_t items = large ? kMostItems : 16, tiles = ceil_div(sort.length, items * kThreads);
  const int64_t group = std::clamp<int64_t>(sort.lines * tiles / (16 * hardware_.processors), 1, 4);
  const int64_t groups = ceil_div(tiles, group);
  sort.set("kItems", items);
  sort.set("kRanged", ranged);
  sort.set("kLowBits", low_bits);
  sort.add({tiles, groups, group});

  std::vector<View> scratch;
  const auto add_scratch = [&](int64_t count, DType type) {
    sort.add({address_of(scratch.emplace_back(empty({count}, type)))});
  };
  for (int pass : {0, 1}) add_scratch(pass + 1 < passes ? sort.elements : 1, DType::Int64);
  for (int i = 0; i < 2; ++i) add_scratch(sort.long_keys ? sort.elements : 1, DType::Int32);
  add_scratch(sort.lines * tiles * kDigits, DType::Int32);
  add_scratch(sort.lines * kDigits * groups, DType::Int32);
  add_scratch(sort.lines * kDigits, DType::Int32);
  add_scratch(2, DType::UInt64);

  const auto run_phase = [&](Phase phase, int pass) {
    Launch step = sort;
    step.set("kPhase", phase);
    step.set("kResident", large ? 2 : phase == kDeal ? 3 : 4);
    step.add({passes, pass});
    step.blocks = sort.lines * (phase == kSum ? kDigits : phase == kDeal ? tiles : groups);
    if (phase == kDeal) step.shared_bytes = items * kThreads * entry_bytes;
    launch(step);
  };
  if (ranged) {
    fill(scratch.back(), {});
    run_phase(kMeasure, 0);
  }
  for (int pass = 0; pass < passes; ++pass) {
    for (const Phase phase : {kCount, kSum, kDeal}) run_phase(phase, pass);
  }
  return true;
}

void GeneratedKernels::partition(const ArgSort& kernel) {
  constexpr int64_t kItems = 16, kTile = 32 * kItems;
  Sorting sort(kPartition, kernel);
  const int64_t tiles = ceil_div(sort.length, kTile);
  const int64_t chunk = kTile * ceil_div(tiles, ceil_div(hardware_.warps(), sort.lines));
  const int64_t blocks_a_line = ceil_div(sort.length, chunk * kWarps);
  sort.blocks = sort.lines * blocks_a_line;
  const View counts = empty({sort.blocks * kWarps}, sort.wide ? DType::Int64 : DType::Int32);
  sort.set("kItems", kItems);
  sort.set("kDense", kernel.input.strides[kernel.axis] == 1);
  sort.add({chunk, blocks_a_line, address_of(counts)});
  for (const bool writes : {false, true}) {
    Launch step = sort;
    step.add({writes});
    launch(step);
  }
}

void GeneratedKernels::select(const ArgSort& kernel) {
  constexpr int64_t kShortestChunk = 1024;
  Sorting sort(kSelect, kernel);
  sort.set("kSlots", ceil_div(sort.needed, 32));
  sort.set("kItems", 8);
  View from;
  for (int64_t count = sort.length;;) {
    const int64_t chunks =
        std::clamp<int64_t>(count / kShortestChunk, 1, ceil_div(hardware_.warps(), sort.lines));
    const View to =
        chunks > 1 ? empty(sort.pairs(sort.lines * chunks * sort.needed), DType::Int64) : View{};
    Launch step = sort;
    step.add({count, ceil_div(count, chunks), chunks, address_of(from), address_of(to)});
    step.blocks = ceil_div(sort.lines * chunks, kWarps);
    launch(step);
    if (chunks == 1) return;
    from = to;
    count = chunks * sort.needed;
  }
}

}  // namespace frazil::tensor::cuda
