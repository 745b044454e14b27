// Cuts shapes into blocks, and copies strided operands to and from dense blocks.
#include "cpu/tiling.h"

#include <algorithm>

#include "cpu/loops.h"
#include "cpu/pool.h"
#include "cpu/types.h"

namespace frazil::tensor::cpu {

Tiling::Tiling(Shape shape, int64_t limit) : shape_(std::move(shape)), axis_(shape_.size() - 1) {
  while (axis_ > 0 && shape_[axis_] <= limit / trailing_) trailing_ *= shape_[axis_--];
  box_.assign(shape_.begin() + axis_, shape_.end());
  // Even pieces, of whole vectors where they can be.
  const int64_t most = limit / trailing_, even = ceil_div(box_[0], ceil_div(box_[0], most));
  box_[0] = std::min({box_[0], most, ceil_div(even, 16) * 16});
  pieces_ = ceil_div(shape_[axis_], box_[0]);
}

int64_t Tiling::count_from(int axis) const {
  int64_t count = axis <= axis_ ? pieces_ : 1;
  for (; axis < axis_; ++axis) count *= shape_[axis];
  return count;
}

Tiling::Block Tiling::locate(int64_t index, const std::vector<Strides>& strides,
                             int64_t* offsets) const {
  int64_t outer = index / pieces_;
  const int64_t begin = index % pieces_ * box_[0];
  const Block block{(outer * shape_[axis_] + begin) * trailing_,
                    std::min(box_[0], shape_[axis_] - begin) * trailing_};
  for (size_t i = 0; i < strides.size(); ++i) offsets[i] = begin * strides[i][axis_];
  for (int axis = axis_ - 1; outer > 0; outer /= shape_[axis--]) {
    const int64_t position = outer % shape_[axis];
    for (size_t i = 0; i < strides.size(); ++i) offsets[i] += position * strides[i][axis];
  }
  return block;
}

AccessPattern::AccessPattern(const Shape& box, const Strides& all_strides) {
  const int64_t* strides = all_strides.data() + all_strides.size() - box.size();
  int outer = box.size();
  for (; outer > 0; run_ *= box[--outer]) {
    if (run_ == 1) step_ = strides[outer - 1];
    if (box[outer - 1] > 1 && strides[outer - 1] != step_ * run_) break;
  }
  if (outer == 0) return;
  // A loop for each short run is slower than a table of every element.
  if (run_ < 8) {
    run_ = 1;
    outer = box.size();
  }
  starts_.resize(element_count(box) / run_);
  for (int64_t filled = 1; outer-- > 0; filled *= box[outer]) {
    for (int64_t i = 1; i < box[outer]; ++i) {
      const int64_t shift = i * strides[outer];
      for (int64_t j = 0; j < filled; ++j) starts_[i * filled + j] = starts_[j] + shift;
    }
  }
  transposed_ = run_ > 1 && step_ >= int64_t(starts_.size());
  for (size_t i = 0; i < starts_.size(); ++i) transposed_ &= starts_[i] == int64_t(i);
}

// Calls f(position in the block, offset in the operand). The common steps have their own loops so
// that they are vectorised.
template <class F>
void AccessPattern::for_each(int64_t n, const F& f) const {
  const int64_t* starts = starts_.data();
  const int64_t run = starts_.empty() ? n : run_, step = step_;
  if (run == 1 && !starts_.empty()) {
    for (int64_t i = 0; i < n; ++i) f(i, starts[i]);
    return;
  }
  // A transposed operand is walked in its own order: its lines may all fall in one cache set.
  if (starts_.size() >= 8 && starts[1] == 1 && step >= 16) {
    const int64_t runs = n / run;
    for (int64_t j = 0; j < run; ++j) {
#pragma GCC unroll 4
      for (int64_t i = 0; i < runs; ++i) f(i * run + j, starts[i] + j * step);
    }
    return;
  }
  for (int64_t i = 0; i < n; i += run) {
    const int64_t start = i == 0 ? 0 : *++starts;
    if (step == 1) {
      for (int64_t j = 0; j < run; ++j) f(i + j, start + j);
    } else if (step == 2) {
      for (int64_t j = 0; j < run; ++j) f(i + j, start + j * 2);
    } else {
      for (int64_t j = 0; j < run; ++j) f(i + j, start + j * step);
    }
  }
}

void AccessPattern::read(void* block, const void* operand, int64_t n, int bytes) const {
  if (transposed_)
    return FRAZIL_SIMD_SELECT(transpose_matrix)(block, run_, operand, step_, run_, n / run_, bytes);
  if (step_ == 0 && starts_.empty())
    return FRAZIL_SIMD_SELECT(repeat)(block, operand, nullptr, 1, n, bytes);
  if (step_ == 0 && run_ > 1)
    return FRAZIL_SIMD_SELECT(repeat)(block, operand, starts_.data(), n / run_, run_, bytes);
  if (has_long_runs(bytes)) {
    return FRAZIL_SIMD_SELECT(copy_runs)(block, const_cast<void*>(operand), starts_.data(),
                                         n / run_, run_, bytes, false);
  }
  with_size(bytes, [&](auto element) {
    using T = decltype(element);
    [this, n](T* __restrict to, const T* __restrict from) __attribute__((noinline)) {
      for_each(n, [=](int64_t i, int64_t offset) { to[i] = from[offset]; });
    }(static_cast<T*>(block), static_cast<const T*>(operand));
  });
}

void AccessPattern::write(void* operand, const void* block, int64_t n, int bytes) const {
  if (transposed_)
    return FRAZIL_SIMD_SELECT(transpose_matrix)(operand, step_, block, run_, n / run_, run_, bytes);
  if (has_long_runs(bytes)) {
    return FRAZIL_SIMD_SELECT(copy_runs)(const_cast<void*>(block), operand, starts_.data(),
                                         n / run_, run_, bytes, true);
  }
  with_size(bytes, [&](auto element) {
    using T = decltype(element);
    [this, n](T* __restrict to, const T* __restrict from) __attribute__((noinline)) {
      for_each(n, [=](int64_t i, int64_t offset) { to[offset] = from[i]; });
    }(static_cast<T*>(operand), static_cast<const T*>(block));
  });
}

void AccessPattern::offsets(int64_t* block, int64_t first, int64_t n) const {
  if (starts_.empty()) return FRAZIL_SIMD_SELECT(count_runs)(block, first, nullptr, 1, n, step_);
  if (run_ > 1)
    return FRAZIL_SIMD_SELECT(count_runs)(block, first, starts_.data(), n / run_, run_, step_);
  for_each(n, [=](int64_t i, int64_t offset) { block[i] = first + offset; });
}

}  // namespace frazil::tensor::cpu
