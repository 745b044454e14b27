// Running sums and products. Operands: the input and the output.
//
// A long line is cut into gridDim.y chunks. One launch finds the chunks' totals, the host scans
// those, and a second launch starts each chunk from the total before it.
//
// Settings: kRank; Element; Value, its compute type; Combine.

struct Arguments {
  Operands operands;
  Loop<kRank> lines;
  i64 length, chunk, input_stride, output_stride, team_size, columns;
  Value* totals;  // if set, written in place of the output
  const Value* running_totals;
};

extern "C" __global__ void __launch_bounds__(kThreads) scan(const __grid_constant__ Arguments p) {
  using C = Combine<Value>;
  __shared__ Value shared[kThreads];
  const Team team(p.team_size, p.columns);
  const bool live = team.line < p.lines.count;
  Offsets at = {};
  if (live) p.lines.advance(at, I(team.line));
  const Element* input = p.operands.pointer<Element>(0, at);
  Element* output = p.operands.pointer<Element>(1, at);
  const i64 chunk = team.line * gridDim.y + blockIdx.y;
  const i64 begin = blockIdx.y * p.chunk, end = min(begin + p.chunk, p.length);

  // Nothing is combined with an identity, which would lose a zero's sign or a complex infinity.
  bool carrying = live && p.running_totals && blockIdx.y > 0;
  Value carry = carrying ? p.running_totals[chunk - 1] : C::identity();
  for (i64 tile = begin; tile < end; tile += team.size) {
    const i64 j = tile + team.member;
    const bool inside = live && j < end;
    Value value = inside ? widen(input[j * p.input_stride]) : C::identity();
    for (int distance = 1; distance < team.size; distance *= 2) {
      shared[threadIdx.x] = value;
      __syncthreads();
      if (team.member >= distance) {
        value = C::apply(shared[threadIdx.x - distance * team.spacing], value);
      }
      __syncthreads();
    }
    if (carrying) value = C::apply(carry, value);
    if (inside && !p.totals) output[j * p.output_stride] = convert<Element>(value);
    shared[threadIdx.x] = value;
    __syncthreads();
    carry = shared[threadIdx.x + (team.size - 1 - team.member) * team.spacing];
    carrying = true;
    __syncthreads();
  }
  if (live && p.totals && team.member == 0) p.totals[chunk] = carry;
}
