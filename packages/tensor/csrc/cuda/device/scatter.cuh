// Scatter without atomics, so that it serves every dtype, adds in the compute type, and always
// gives the same bits. The host sorts the indices; the thread at the head of each run of equal ones
// combines the run's updates and alone writes to the target.
//
// So that no thread walks a long run alone, a first launch combines each chunk that continues a
// run, and the head then steps over whole chunks.
//
// The loop moves no operand along the indexed axis except kPosition, which counts along it.
// Settings: kRank; Element; Value, its compute type; Combine.

enum { kUpdates, kTarget, kIndices, kOrder, kPartials, kPosition };

struct Arguments {
  Operands operands;
  Loop<kRank> loop;
  i64 stride[kPosition];  // along the indexed axis
  i64 length, extent, chunk;
  i64 makes_partials;
  Fault* fault;
};

extern "C" __global__ void __launch_bounds__(kThreads)
    scatter(const __grid_constant__ Arguments p) {
  using C = Combine<Value>;
  if (thread_number() >= p.loop.count) return;
  Offsets at = {};
  p.loop.advance(at, I(thread_number()));
  const auto sorted = [&](I j) -> i64 {
    return p.length == 1 ? 0 : p.operands.pointer<i64>(kOrder, at)[j * p.stride[kOrder]];
  };
  const auto given = [&](I j) {
    return p.operands.pointer<i64>(kIndices, at)[sorted(j) * p.stride[kIndices]];
  };
  const auto index_at = [&](I j) {
    const i64 index = given(j);
    return index < 0 ? index + p.extent : index;
  };
  const auto update = [&](I j) {
    return widen(p.operands.pointer<Element>(kUpdates, at)[sorted(j) * p.stride[kUpdates]]);
  };
  const auto partial = [&](I j) -> Value& {
    return p.operands.pointer<Value>(kPartials, at)[j / I(p.chunk) * p.stride[kPartials]];
  };

  const I first = at[kPosition] * (p.makes_partials ? I(p.chunk) : 1);
  const i64 index = index_at(first);
  const bool head = first == 0 || index_at(first - 1) != index;
  if (head == bool(p.makes_partials)) return;
  if (u64(index) >= u64(p.extent)) {
    *p.fault = {given(first), p.extent};
    return;
  }

  Value value = update(first);
  const I end = min(p.length, (first / I(p.chunk) + 1) * p.chunk);
  I j = first + 1;
  for (; j < end && index_at(j) == index; ++j) value = C::apply(value, update(j));
  if (p.makes_partials) {
    partial(first) = value;
    return;
  }
  for (; j < p.length && index_at(j) == index; j += p.chunk) value = C::apply(value, partial(j));
  Element& target = p.operands.pointer<Element>(kTarget, at)[index * p.stride[kTarget]];
  target = convert<Element>(C::apply(widen(target), value));
}
