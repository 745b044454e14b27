// Cuts a shape into blocks small enough for the first-level cache, and moves strided operands to
// and from dense blocks.
#pragma once

#include "kernel/view.h"

namespace frazil::tensor::cpu {

// A block is a piece of one axis with all the axes after it, so it is a range of row-major
// positions, and every block finds an operand's elements at the same offsets from its first. Short
// inner axes therefore cost no more calls than long ones.
class Tiling {
 public:
  struct Block {
    int64_t start;  // Row-major position.
    int64_t size;
  };

  Tiling(Shape shape, int64_t limit);

  int64_t count() const { return count_from(0); }
  // How many blocks cover the axes from `axis` on, at one position of the earlier ones.
  int64_t count_from(int axis) const;
  // The shape of a full block, which spans the last axes.
  const Shape& box() const { return box_; }
  int64_t block_size() const { return box_[0] * trailing_; }

  // Also sets offsets[i] to where the block begins in the operand with strides[i].
  Block locate(int64_t index, const std::vector<Strides>& strides, int64_t* offsets) const;

 private:
  Shape shape_, box_;
  int axis_;
  int64_t trailing_ = 1, pieces_;
};

// Where one operand's elements lie within a block, as runs of equal length and step.
class AccessPattern {
 public:
  AccessPattern(const Shape& box, const Strides& strides);

  bool uniform() const { return starts_.empty() && step_ == 0 && run_ > 1; }
  bool dense() const { return starts_.empty() && (step_ == 1 || run_ == 1); }

  // `operand` points at the block's first element. Elements have `bytes` bytes.
  void read(void* block, const void* operand, int64_t n, int bytes) const;
  void write(void* operand, const void* block, int64_t n, int bytes) const;
  void offsets(int64_t* block, int64_t first, int64_t n) const;

 private:
  bool has_long_runs(int bytes) const {
    return step_ == 1 && !starts_.empty() && run_ * bytes >= 16;
  }
  template <class F>
  void for_each(int64_t n, const F& f) const;

  int64_t run_ = 1, step_ = 0;
  bool transposed_ = false;      // The runs start at neighbouring elements.
  std::vector<int64_t> starts_;  // Empty if the block is one run.
};

}  // namespace frazil::tensor::cpu
