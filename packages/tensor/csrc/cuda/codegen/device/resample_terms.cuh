// Lists, for each element of Resample's source, the terms that read it. For small tables only: a
// warp goes through the whole table for its element, which takes one launch where a sort takes
// many.
//
// Operands: the places and the weights, and the three row-major lists. Settings: Elements, the loop
// over tables and over one element more than the source has; Terms, the loop over a table; Element.

enum { kPlaces, kWeights, kReaders, kListedWeights, kStarts, kElement, kReader };

struct Arguments {
  Operands operands;
  Elements elements;
  Terms terms;
  i64 extent;
};

extern "C" __global__ void __launch_bounds__(kThreads)
    resample_terms(const __grid_constant__ Arguments p) {
  const I number = thread_number() / 32, count = p.terms.count;
  if (number >= p.elements.count) return;
  const Offsets start = p.elements.find(number);
  const u64 element = p.operands.counter(kElement, start, 0);
  const auto place = [&](I n) {
    return n < count ? *p.operands.pointer<u64>(kPlaces, p.terms.find(n, start)) : ~0ull;
  };
  await_earlier_kernels();

  I next = number / I(p.extent + 1) * count;
#pragma unroll 4
  for (I n = 0; n < count; n += 32)
    next += __popc(__ballot_sync(~0u, place(n + lane_number()) < element));
  if (lane_number() == 0) p.operands.pointer<i64>(kStarts, {})[number] = next;
  if (element == p.extent) return;
#pragma unroll 4
  for (I n = 0; n < count; n += 32) {
    const unsigned readers = __ballot_sync(~0u, place(n + lane_number()) == element);
    if (readers >> lane_number() & 1) {
      const Offsets at = p.terms.find(n + lane_number(), start);
      const I slot = next + __popc(readers & lower_lanes());
      p.operands.pointer<i64>(kReaders, {})[slot] = p.operands.counter(kReader, at, 0);
      p.operands.pointer<Element>(kListedWeights, {})[slot] =
          *p.operands.pointer<Element>(kWeights, at);
    }
    next += __popc(readers);
  }
}
