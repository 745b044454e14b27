// The Search kernel: a thread bisects the table for one value. Operands: the output, the values,
// and the table, which the loop does not move.
//
// Settings: Elements, the loop; Element; Value, its compute type.

struct Arguments {
  Operands operands;
  Elements loop;
  i64 length, table_stride, right;
};

inline bool before(Value a, Value b) { return a < b || (a == a && b != b); }

extern "C" __global__ void __launch_bounds__(kThreads) search(const __grid_constant__ Arguments p) {
  if (thread_number() >= p.loop.count) return;
  const Offsets at = p.loop.find(I(thread_number()));
  await_earlier_kernels();
  const Value value = convert<Value>(*p.operands.pointer<Element>(1, at));
  const Element* table = p.operands.pointer<Element>(2, at);
  I low = 0, high = p.length;
  while (low < high) {
    const I middle = low + (high - low) / 2;
    const Value pivot = convert<Value>(table[middle * I(p.table_stride)]);
    if (p.right ? !before(value, pivot) : before(pivot, value)) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  *p.operands.pointer<i64>(0, at) = low;
}
