// Scatter without atomics, so that it serves every dtype, adds in the compute type, and always
// gives the same bits. The host sorts the indices; the thread at the head of each run of equal ones
// combines the run's updates and alone writes to the target. A thread's lanes share their indices.
//
// A first launch combines each chunk that continues a run, and the head then steps over whole
// chunks.
//
// The loop moves no operand along the indexed axis except kPosition, which counts along it.
// Settings: Elements, the loop; Element; Value, its compute type; Combine; kUnroll, the pieces that
// a thread takes; kSingle, if a line has one update, and kRuns is its index; kMaySkip, if kSkip is
// a bool that cancels the scatter.

enum { kUpdates, kTarget, kRuns, kPartials, kPosition, kSkip };

struct Arguments {
  Operands operands;
  Elements loop;
  i64 stride[kPosition];  // along the indexed axis
  i64 extent, chunk_bits;
  i64 makes_partials;
  Fault* fault;
};

using Values = Lanes<Value, kWidth>;

inline void combine(Values& values, const Values& more) {
#pragma unroll
  for (int i = 0; i < kWidth; ++i) values.set(i, Combine<Value>::apply(values[i], more[i]));
}

inline Run run_at(const Arguments& p, const Offsets& at, I j) {
  if constexpr (kSingle) {
    const i64 given = *p.operands.pointer<i64>(kRuns, at);
    return {given < 0 && given >= -p.extent ? given + p.extent : given, 0, 0, 1, true, false};
  }
  return p.operands.pointer<Run>(kRuns, at)[j * I(p.stride[kRuns])];
}

template <class T, int Operand>
inline Values load(const Arguments& p, const Offsets& at, I j) {
  return convert_lanes<Value>(p.operands.load<T, Operand, kWidth>(at, j * I(p.stride[Operand])));
}

// Each step is taken for all of a thread's pieces, so that their loads are in flight together.
extern "C" __global__ void __launch_bounds__(kThreads)
    scatter(const __grid_constant__ Arguments p) {
  const int bits = p.chunk_bits;
  await_earlier_kernels();
  if (kMaySkip && *p.operands.pointer<bool>(kSkip, {})) return;

  Offsets at[kUnroll];
  I first[kUnroll];
  Run runs[kUnroll];
  int counts[kUnroll], most = 0;
#pragma unroll
  for (int u = 0; u < kUnroll; ++u) {
    const I n = ((I(blockIdx.x) * kUnroll + u) * kThreads + I(threadIdx.x)) * kWidth;
    counts[u] = n < I(p.loop.count);
    at[u] = p.loop.find(counts[u] ? n : 0);
    first[u] = p.operands.counter(kPosition, at[u], 0) << (p.makes_partials ? bits : 0);
    runs[u] = run_at(p, at[u], first[u]);
  }
  issue_loads();

  Values values[kUnroll], targets[kUnroll];
#pragma unroll
  for (int u = 0; u < kUnroll; ++u) {
    const bool leads = counts[u] && bool(runs[u].heads) != bool(p.makes_partials);
    const bool valid = u64(runs[u].index) < u64(p.extent);
    if (leads && !valid) *p.fault = {runs[u].index, p.extent};
    counts[u] = leads && valid ? runs[u].count : 0;
    most = max(most, counts[u]);
    if (counts[u]) values[u] = load<Element, kUpdates>(p, at[u], runs[u].source());
    if (counts[u] && !p.makes_partials)
      targets[u] = load<Element, kTarget>(p, at[u], runs[u].index);
  }
#pragma unroll(4 / kUnroll)
  for (int k = 1; k < most; ++k) {
    I sources[kUnroll];
    Values more[kUnroll];
#pragma unroll
    for (int u = 0; u < kUnroll; ++u) {
      if (kUnroll == 1 || k < counts[u]) sources[u] = run_at(p, at[u], first[u] + k).source();
    }
#pragma unroll
    for (int u = 0; u < kUnroll; ++u) {
      if (kUnroll == 1 || k < counts[u]) more[u] = load<Element, kUpdates>(p, at[u], sources[u]);
    }
#pragma unroll
    for (int u = 0; u < kUnroll; ++u) {
      if (kUnroll == 1 || k < counts[u]) combine(values[u], more[u]);
    }
  }

#pragma unroll
  for (int u = 0; u < kUnroll; ++u) {
    if (!counts[u]) continue;
    I chunk = first[u] >> bits;
    if (p.makes_partials) {
      p.operands.store<kPartials>(at[u], values[u], chunk * I(p.stride[kPartials]));
      continue;
    }
#pragma unroll 1
    for (bool spills = runs[u].spills; spills;) {
      spills = run_at(p, at[u], ++chunk << bits).spills;
      combine(values[u], load<Value, kPartials>(p, at[u], chunk));
    }
    combine(targets[u], values[u]);
    p.operands.store<kTarget>(at[u], convert_lanes<Element>(targets[u]),
                              I(runs[u].index) * I(p.stride[kTarget]));
  }
}
