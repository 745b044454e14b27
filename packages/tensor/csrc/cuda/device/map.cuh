// Runs the program at each element. Settings: kRank.

struct Arguments {
  Operands operands;
  Loop<kRank> loop;
  Constants constants;
};

extern "C" __global__ void __launch_bounds__(kThreads) map(const __grid_constant__ Arguments p) {
  if (thread_number() >= p.loop.count) return;
  Offsets at = {};
  p.loop.advance(at, I(thread_number()));
  store_results(p.operands, at, evaluate(p.operands, at, p.constants));
}
