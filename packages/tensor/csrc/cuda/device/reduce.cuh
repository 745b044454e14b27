// Reduces the program's result along rows or columns, without atomics, so that the same input
// always gives the same bits. The last two operands are the position within a line and the output.
//
// A long line is split over gridDim.y blocks, which leave partial results; a second launch of the
// same kernel then reduces those.
//
// Settings: kLineRank and kStepRank; kColumns, if a thread's lanes are different lines and not
// steps of one; Value, the compute type; Combine; kFindsPosition; Output; kUnroll.

constexpr int kPosition = kOperands - 2, kOutput = kOperands - 1;
constexpr int kLines = kColumns ? kWidth : 1;

template <bool FindsPosition>
struct Partial {
  Value value;

  static Partial of(Value value, I) { return {value}; }
  template <class C = Combine<Value>>
  void add(Partial other) {
    value = C::apply(value, other.value);
  }
  Value result() const { return value; }
};

template <>
struct Partial<true> {
  Value value;
  I position;

  static Partial of(Value value, I position) { return {value, position}; }
  template <class C = Combine<Value>>
  void add(Partial other) {
    if (C::beats(other.value, value) ||
        (other.position < position && !C::beats(value, other.value))) {
      *this = other;
    }
  }
  I result() const { return position; }
};

using State = Partial<kFindsPosition>;

struct Arguments {
  Operands operands;
  Loop<kLineRank> lines;
  Loop<kStepRank> steps;
  Constants constants;
  i64 team_size;
  State* partials;
  i64 partials_to_read;  // for each line; zero in the first launch
};

inline State from_later_thread(State state, int distance) {
  unsigned words[(sizeof(State) + 3) / 4] = {};
  memcpy(words, &state, sizeof(State));
#pragma unroll
  for (unsigned& word : words) word = __shfl_down_sync(~0u, word, distance);
  memcpy(&state, words, sizeof(State));
  return state;
}

// Leaves the team's totals with its first member.
inline void add_across(const Team& team, State (&states)[kWidth]) {
  __shared__ State shared[kLines][kThreads];
  int distance = team.size / 2 * team.spacing;
  for (; distance >= team.spacing && distance >= 32; distance /= 2) {
#pragma unroll
    for (int i = 0; i < kLines; ++i) shared[i][threadIdx.x] = states[i];
    __syncthreads();
    if (team.member * team.spacing < distance) {
#pragma unroll
      for (int i = 0; i < kLines; ++i) states[i].add(shared[i][threadIdx.x + distance]);
    }
    __syncthreads();
  }
  for (; distance >= team.spacing; distance /= 2) {
#pragma unroll
    for (int i = 0; i < kLines; ++i) states[i].add(from_later_thread(states[i], distance));
  }
}

extern "C" __global__ void __launch_bounds__(kThreads) reduce(const __grid_constant__ Arguments p) {
  const Team team(p.team_size, kColumns);
  const bool live = team.line < p.lines.count;
  const auto partials = [&](i64 part) {
    return p.partials + (part * p.lines.count + team.line) * kLines;
  };
  Offsets start = {};
  if (live) p.lines.advance(start, I(team.line));
  State states[kWidth];
#pragma unroll
  for (State& state : states) state = State::of(Combine<Value>::identity(), greatest<I>());

  if (live && p.partials_to_read) {
#pragma unroll 1
    for (int part = team.member; part < p.partials_to_read; part += team.size) {
#pragma unroll
      for (int i = 0; i < kLines; ++i) states[i].add(partials(part)[i]);
    }
  } else if (live) {
    const I stride = gridDim.y * team.size;
#pragma unroll kUnroll
    for (I step = blockIdx.y * team.size + team.member; step < I(p.steps.count); step += stride) {
      Offsets at;
#pragma unroll
      for (int k = 0; k < kOperands; ++k) at[k] = start[k];
      p.steps.advance(at, step);
      const Results results = evaluate(p.operands, at, p.constants);
#pragma unroll
      for (int i = 0; i < kWidth; ++i) {
        states[i].add(State::of(widen(results.y0.lane[i]), counter(p.operands, at, kPosition, i)));
      }
    }
#pragma unroll
    for (int i = kLines; i < kWidth; ++i) states[0].add(states[i]);
  }

  add_across(team, states);
  if (!live || team.member != 0) return;
  Output* output = p.operands.pointer<Output>(kOutput, start);
#pragma unroll
  for (int i = 0; i < kLines; ++i) {
    if (gridDim.y > 1) {
      partials(blockIdx.y)[i] = states[i];
    } else {
      output[i * p.operands.lane_stride[kOutput]] = convert<Output>(states[i].result());
    }
  }
}
