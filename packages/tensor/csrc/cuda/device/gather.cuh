// Operands: the output, the indices, and the source, which the loop does not move along the
// indexed axis. A thread's lanes share one index.
//
// Settings: kRank; Element, any type of the right size.

struct Arguments {
  Operands operands;
  Loop<kRank> loop;
  i64 extent, source_stride;
  i64 filler;  // the byte that fills an element whose index is bad
  Fault* fault;
};

extern "C" __global__ void __launch_bounds__(kThreads) gather(const __grid_constant__ Arguments p) {
  if (thread_number() >= p.loop.count) return;
  Offsets at = {};
  p.loop.advance(at, I(thread_number()));
  const i64 given = *p.operands.pointer<i64>(1, at);
  const i64 index = given < 0 ? given + p.extent : given;
  Lanes<Element> values;
  if (u64(index) < u64(p.extent)) {
    values = load<Element, 2>(p.operands, at, index * p.source_stride);
  } else {
    *p.fault = {given, p.extent};
#pragma unroll
    for (Element& value : values.lane) memset(&value, int(p.filler), sizeof value);
  }
  store<Element, 0>(p.operands, at, values);
}
