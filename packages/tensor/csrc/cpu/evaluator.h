// Runs a fused program without compiling it: each instruction is a precompiled loop over a block,
// and the values between them stay in the cache.
#pragma once

#include "core/program.h"
#include "cpu/loops.h"
#include "cpu/tiling.h"

namespace frazil::tensor::cpu {

// A program bound to its operands. Threads share it, each through its own Evaluator.
class Plan {
 public:
  // The loop runs over `shape`; `strides` has the inputs' and then the outputs' steps through it.
  Plan(const Program& program, const std::vector<View>& inputs, const std::vector<View>& outputs,
       Shape shape, std::vector<Strides> strides);

  // Makes Evaluator::result() give the program's first result as `dtype`. For plans without
  // outputs.
  void expose(DType dtype);

  const Tiling& tiling() const { return tiling_; }
  // How many blocks make one task.
  int64_t grain() const;

 private:
  friend class Evaluator;

  // A block of values. It lies in an operand, or else `home` bytes into the thread's scratch.
  struct Slot {
    DType dtype;
    int64_t home = -1;
    int widened = -1;  // The slot with the same values in float32.
  };
  struct Step {
    Loop loop;
    int out;
    int args[3];
  };
  struct Transfer {
    int slot;
    int operand;
    char* data;  // Null for an Index, which counts from `origin`.
    int64_t origin;
    Pattern pattern;
    bool direct;  // The slot lies in the operand.
  };
  struct Constant {
    int slot;
    alignas(16) char value[16];
  };

  int new_slot(DType dtype);
  int step(Loop loop, DType dtype, int a, int b, int c);
  int cast(int slot, DType dtype);
  int apply(const Instruction& instruction, const std::vector<int>& slot_of);
  int constant(Scalar value, DType dtype);
  void place_slots();

  Tiling tiling_;
  std::vector<Strides> strides_;
  std::vector<Slot> slots_;
  std::vector<Step> steps_;
  std::vector<Transfer> loads_, stores_;
  std::vector<Constant> constants_;
  std::vector<int> streams_;  // Slots whose next block most likely follows this one in memory.
  int result_ = -1;
  int64_t scratch_bytes_ = 0;
};

// A thread has one at a time.
class Evaluator {
 public:
  explicit Evaluator(const Plan& plan);

  Tiling::Block run(int64_t index);
  const void* result() const { return pointers_[plan_.result_]; }

 private:
  const Plan& plan_;
  std::vector<void*> pointers_;
  std::vector<int64_t> offsets_;
  std::vector<Tiling::Block> loaded_;  // The offset and size of what each load last read.
};

}  // namespace frazil::tensor::cpu
