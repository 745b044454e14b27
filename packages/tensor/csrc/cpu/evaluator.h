// The interpreter of fused programs. Nothing is compiled at run time: each instruction is a
// precompiled loop over a block of elements, small enough that the values between them stay in the
// cache. Runs of cheap instructions become chains, which keep those values in registers.
#pragma once

#include <optional>

#include "cpu/chain.h"
#include "cpu/loops.h"
#include "cpu/tiling.h"
#include "kernel/program.h"

namespace frazil::tensor::cpu {

// A program bound to its operands. Threads share it, each through its own Evaluator.
class BoundProgram {
 public:
  // The loop runs over `shape`; `strides` has the inputs' and then the outputs' steps through it.
  // The program's results beyond the outputs are kept for Evaluator::result(), in wide_type().
  //
  // If the last `row_rank` axes make up a row, each block holds whole rows and the program may
  // reduce them. What is the same along a row, an output included, is computed once for it.
  // Otherwise a `limit` other than zero is the most elements in a block.
  BoundProgram(const Program& program, const std::vector<View>& inputs,
               const std::vector<View>& outputs, Shape shape, std::vector<Strides> strides,
               int row_rank = 0, int64_t limit = 0);

  const Tiling& tiling() const { return tiling_; }
  // How many blocks make one task.
  int64_t grain() const;

 private:
  friend class Evaluator;

  // A block of values. It lies in an operand, or else in the thread's scratch memory.
  struct Slot {
    DType dtype;
    int64_t scratch_offset = -1;
    int widened = -1;       // The slot with the same values in float32.
    bool by_row = false;    // It has a value for each row, rather than for each element.
    int repeated = -1;      // The slot that has those values for each element.
    bool constant = false;  // It is the same all through a block.
    bool used = false;
    int64_t copies = 1;  // How many of a constant some loop reads.
  };
  struct Step {
    Loop loop;
    int out;
    int args[3];
    Fold fold = nullptr;
    // Its arguments are the elements and the values. With no loop or fold, the step repeats values
    // along their rows.
    RowLoop row_loop = nullptr;
    bool uniform = false;       // The values are a constant, so the block counts as one row.
    bool swapped = false;       // The values are the op's first operand.
    std::optional<Op> op = {};  // What it applies, or Add if it is a sum.
    int64_t piece = 0;          // How much of a row one call folds.
    int phase = 0;
    int chain = -1;  // One that starts here.

    bool repeats() const { return !loop && !fold && !row_loop; }
  };
  // Stands in for some steps, unless the block is too small.
  struct Chain {
    size_t end;           // The step after them.
    bool by_row = false;  // It must be run a row at a time.
    std::vector<Link> links = {};
  };
  struct Transfer {
    int slot;
    int operand;
    char* data;  // Null for an Index, which counts from `origin`.
    int64_t origin;
    AccessPattern pattern;
    bool direct;  // The slot lies in the operand.
  };
  struct Constant {
    int slot;
    alignas(16) char value[16];
  };

  int new_slot(DType dtype, bool by_row);
  int step(Loop loop, DType dtype, int a, int b, int c);
  int cast(int slot, DType dtype);
  int apply(const Instruction& instruction, const std::vector<int>& slot_of);
  int constant(Scalar value, DType dtype);
  int reduce(const Terms& terms, int slot);
  int by_element(int slot);
  bool same_along_rows(int operand) const;
  AccessPattern pattern_of(int operand) const;
  void drop_unused_steps();
  void order_steps();
  bool is_link(const Step& step) const;
  void form_chains();
  Chain chain_of(size_t first, size_t end);
  void place_temporaries(std::vector<Link>& links);
  void count_copies();
  void place_slots();
  void plan_prefetches();
  bool is_reread(int operand) const;

  int row_rank_;
  int64_t row_length_;
  Tiling tiling_;
  std::vector<Strides> strides_;
  std::vector<Slot> slots_;
  std::vector<Step> steps_;
  std::vector<Chain> chains_;
  std::vector<int> temporaries_;  // Their slots.
  std::vector<Transfer> loads_, stores_;
  std::vector<Constant> constants_;
  std::vector<int> streams_;  // Slots whose next block most likely follows this one in memory.
  std::vector<int> results_;
  int64_t scratch_bytes_ = 0;
};

// A thread has one at a time.
class Evaluator {
 public:
  explicit Evaluator(const BoundProgram& bound);

  Tiling::Block run(int64_t index);
  const void* result(size_t i) const { return pointers_[bound_.results_[i]]; }

 private:
  void run_on_rows(const BoundProgram::Step& step, int64_t rows, int64_t n);

  const BoundProgram& bound_;
  std::vector<void*> pointers_;
  std::vector<int64_t> offsets_;
  std::vector<Tiling::Block> loaded_;  // The offset and size of what each load last read.
};

}  // namespace frazil::tensor::cpu
