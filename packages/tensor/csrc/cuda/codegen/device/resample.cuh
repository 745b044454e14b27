// The Resample kernel. The result and the source's gradient are both products of a sparse matrix
// with the input's lines: each element of the output adds up its own terms in order, so there are
// no atomics. A thread's lanes share their terms.
//
// The loop does not move the input along the resampled axis. Settings: Elements, the loop; Element;
// kUnroll, the pieces that a thread takes; kListed, if an element's terms are those from its entry
// of kStarts to the next entry.

enum { kOutput, kInput, kPlaces, kWeights, kStarts };

struct Arguments {
  Operands operands;
  Elements loop;
  i64 extent, input_stride;               // along the resampled axis
  i64 taps, place_stride, weight_stride;  // from one term to the next
};

extern "C" __global__ void __launch_bounds__(kThreads)
    resample(const __grid_constant__ Arguments p) {
  const auto start = [](int u) {
    return ((I(blockIdx.x) * kUnroll + u) * kThreads + I(threadIdx.x)) * kWidth;
  };
  const I count = p.loop.count;
  if (start(0) >= count) return;
  Offsets at[kUnroll];
  I first[kUnroll], terms[kUnroll], most = 0;
  await_earlier_kernels();
#pragma unroll
  for (int u = 0; u < kUnroll; ++u) {
    at[u] = p.loop.find(min(start(u), count - kWidth));
    const i64* starts = p.operands.pointer<i64>(kStarts, at[u]);
    first[u] = kListed ? starts[0] : 0;
    terms[u] = kListed ? I(starts[1]) - first[u] : I(p.taps);
    most = max(most, terms[u]);
  }

  Lanes<Element, kWidth> sums[kUnroll] = {};
#pragma unroll 2
  for (I k = 0; k < most; ++k) {
    i64 places[kUnroll];
    Element weights[kUnroll];
    Lanes<Element, kWidth> values[kUnroll] = {};
#pragma unroll
    for (int u = 0; u < kUnroll; ++u) {
      const I term = first[u] + k;
      const bool exists = !kListed || k < terms[u];
      places[u] = exists ? p.operands.pointer<i64>(kPlaces, at[u])[term * I(p.place_stride)] : -1;
      weights[u] =
          exists ? p.operands.pointer<Element>(kWeights, at[u])[term * I(p.weight_stride)] : 0;
    }
#pragma unroll
    for (int u = 0; u < kUnroll; ++u) {
      if (u64(places[u]) >= u64(p.extent)) continue;
      values[u] = p.operands.load<Element, kInput, kWidth>(at[u], I(places[u]) * I(p.input_stride));
    }
#pragma unroll
    for (int i = 0; i < kUnroll * kWidth; ++i) {
      sums[i / kWidth].lane[i % kWidth] += weights[i / kWidth] * values[i / kWidth][i % kWidth];
    }
  }
#pragma unroll
  for (int u = 0; u < kUnroll; ++u) {
    if (start(u) < count) p.operands.store<kOutput>(at[u], sums[u]);
  }
}
