// Reductions that share one pass over their inputs.
#pragma once

#include "cpu/loops.h"
#include "cpu/memory.h"
#include "kernel/prepared.h"

namespace frazil::tensor::cpu {

// With few results, the reduced axes are cut into chunks until there are about this many tasks. It
// does not depend on the number of threads, so neither does rounding.
constexpr int64_t kReductionTasks = 64;

// The program's results are first stored in `outputs`, and those that remain go to `folds`.
struct Sweep {
  struct Result {
    Reduction reduction;
    View output;  // `shape` without `axes`.
  };

  const Program& program;
  const Shape& shape;
  const Axes& axes;
  const std::vector<View>& inputs;
  std::vector<View> outputs;
  std::vector<Result> folds;  // ArgMax and ArgMin come alone.
};

void sweep(const Sweep& kernel, Prepared* later = nullptr);
// For a kernel that has a reduction, and no Across output. `later` needs one sweep to be enough.
void run_in_sweeps(const Fused& kernel, Prepared* later = nullptr);
// Whether it is one sum or extreme of a few floats, with many results, and so is best run as a Map.
bool has_few_terms(const Sweep& kernel);
void reduce_by_terms(const Sweep& kernel);

// The results of a reduction so far, a set for each chunk. Threads may add to different results.
class Partials {
 public:
  Partials(const Terms& terms, int64_t chunks, int64_t results, bool columns);

  // Supplies the block's pointers to results.
  void add(int64_t chunk, int64_t result, FoldBlock block);
  // How many values each result of the chunk has seen, which Spread needs.
  void set_count(int64_t chunk, int64_t count) { counts_[chunk] = count; }
  void finish(const View& output);

 private:
  void join_spreads();

  Reduction reduction_;
  DType accumulator_;
  Fold fold_;
  int64_t chunks_, results_;
  Scratch<char> values_;
  Scratch<int64_t> positions_;
  Scratch<double> means_;
  std::vector<int64_t> counts_;
};

}  // namespace frazil::tensor::cpu
