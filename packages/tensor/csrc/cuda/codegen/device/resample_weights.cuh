// The gradient of the Resample kernel's weights, where each serves a few lines, such as an image's
// channels. A thread sums over those for one weight.
//
// Neither loop moves the source along the resampled axis. Settings: Weights and Lines, the loops;
// Element.

enum { kWeights, kPlaces, kResult, kSource };

struct Arguments {
  Operands operands;
  Weights weights;
  Lines lines;
  i64 extent, source_stride;  // along the resampled axis
};

extern "C" __global__ void __launch_bounds__(kThreads)
    resample_weights(const __grid_constant__ Arguments p) {
  if (thread_number() >= p.weights.count) return;
  const Offsets first = p.weights.find(I(thread_number()));
  await_earlier_kernels();
  const i64 place = *p.operands.pointer<i64>(kPlaces, first);
  const bool inside = u64(place) < u64(p.extent);
  const I shift = inside ? I(place) * I(p.source_stride) : 0;
  Element sum = 0;
#pragma unroll 8
  for (int line = 0; line < int(p.lines.count); ++line) {
    const Offsets at = p.lines.find(line, first);
    const Element value = p.operands.pointer<Element>(kSource, at)[shift];
    sum += *p.operands.pointer<Element>(kResult, at) * (inside ? value : 0);
  }
  *p.operands.pointer<Element>(kWeights, first) = sum;
}
