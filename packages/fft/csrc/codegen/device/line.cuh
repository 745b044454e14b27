// One line of a sweep in global memory, and the factors that multiply its modes.
#pragma once

#include "codegen/device/butterfly.cuh"
#include "codegen/device/gpu.cuh"

namespace frazil::fft::codegen {

// A line's number, taken apart.
template <class Spec>
struct Position {
  unsigned plane, o, g, x;

  __forceinline__ explicit Position(unsigned line) {
    constexpr unsigned kWidth = Spec::sweep().width, kGroups = Spec::sweep().groups;
    plane = line / kWidth, x = line % kWidth, o = plane / kGroups, g = plane % kGroups;
  }
};

// Points are given as j + constant, so that the constant can become part of the instruction.
template <class Spec, bool kOut>
class Line {
  using T = typename Spec::Real;
  static constexpr Sweep kSweep = Spec::sweep();
  static constexpr Side kSide = kOut ? kSweep.out : kSweep.in;
  static constexpr int kCell = kSide.cell, kCaching = kSide.caching;
  static constexpr int kWords = kCell == kComplexCell ? 2 : 1;
  static constexpr unsigned kCells = kSide.cells, kPadded = kSide.padded, kSpill = kSide.spill;
  static constexpr bool kRows = kSweep.rows;
  static constexpr bool kShort = kSide.along.index(kSweep.groups - 1, kSweep.points - 1) >= kCells;

 public:
  __forceinline__ Line(const void* buffer, void* spill, Position<Spec> at) : g_(at.g) {
    constexpr Side side = kSide;
    constexpr int64_t kRealWidth = kSweep.real_width,
                      kInPlane = kRows ? kSweep.width : kSweep.points;
    const unsigned x = kCell == kTwinCell ? 2 * at.x : at.x;
    const int64_t across = side.across.offset(side.across.index(at.g, x));
    first_ = static_cast<T*>(const_cast<void*>(buffer)) + (at.o * side.outer + across) * kWords;
    if (side.along.block == 0) first_ += at.g * side.along.group * side.along.stride * kWords;
    step_ = side.along.step * side.along.stride * kWords;
    twin_ = side.across.step * side.across.stride;
    has_twin_ = kRealWidth % 2 == 0 || x + 1 < kRealWidth;
    spill_ = static_cast<Complex<T>*>(spill) + at.plane * kInPlane + (kRows ? x : 0);
    if (kSpill && !kRows && x == kSpill) first_ = &spill_->re, step_ = 2;
  }

  __forceinline__ Complex<T> get(unsigned j, unsigned constant = 0) const {
    if (!holds(j + constant)) return {0, 0};
    const T* cell = address(j, constant);
    if constexpr (kCell == kComplexCell) {
      return load<kCaching, bool(kSide.wide)>(reinterpret_cast<const Complex<T>*>(cell));
    }
    const bool twin = kCell == kTwinCell && has_twin_;
    return {load_real<kCaching>(cell), twin ? load_real<kCaching>(cell + twin_) : 0};
  }

  __forceinline__ Complex<T> get_spilt() const { return load<kCaching, false>(spill_); }

  __forceinline__ void set(unsigned j, unsigned constant, Complex<T> v) const {
    if (!holds(j + constant)) return;
    T* cell = address(j, constant);
    if constexpr (kCell == kComplexCell) {
      store<kCaching>(reinterpret_cast<Complex<T>*>(cell), v);
    } else {
      *cell = v.re;
      if (kCell == kTwinCell && has_twin_) cell[twin_] = v.im;
    }
  }

  // Thread `rank` of the line's `threads` does its share.
  __forceinline__ void clear_padding(unsigned rank, unsigned threads) const {
    constexpr Axis along = kSide.along;
    if (kPadded <= kCells || (along.group != 0 && g_ != 0)) return;
#pragma unroll 1
    for (unsigned i = kCells + rank; i < kPadded; i += threads) {
      *reinterpret_cast<Complex<T>*>(first_ + along.offset(i) * kWords) = {0, 0};
    }
  }

 private:
  __forceinline__ bool holds(unsigned n) const {
    constexpr Axis along = kSide.along;
    return !kShort || along.index(g_, n) < kCells;
  }

  __forceinline__ T* address(unsigned j, unsigned constant) const {
    constexpr Axis along = kSide.along;
    if constexpr (along.block == 0) {
      return first_ + j * step_ + constant * step_;
    } else {
      // The whole blocks in the constant are a constant offset.
      const unsigned leap = along.index(0, constant), rest = leap % unsigned(along.block);
      return first_ + along.offset(along.index(g_, j) + rest) * kWords +
             along.offset(leap - rest) * kWords;
    }
  }

  T* first_;
  Complex<T>* spill_;
  int64_t step_, twin_;
  unsigned g_;
  bool has_twin_;
};

// 1 / (mode^2 + across), and 0 where that sum is 0.
template <typename T>
__forceinline__ T inverse_square(T mode, T across) {
  const T sum = fma(mode, mode, across);
  return sum == 0 ? 0 : reciprocal(sum);
}

// The factor of mode 0 of column x.
template <class Spec, typename Value>
__forceinline__ const Value* first_factor(const void* factors, unsigned o, unsigned x) {
  constexpr Sweep s = Spec::sweep();
  unsigned row = x / unsigned(s.pitch), column = x % unsigned(s.pitch);
  if constexpr (s.band > 0) {
    constexpr unsigned kBand = s.band, kStrip = s.strip, kCells = s.band * s.pitch;
    row = x / kCells * kBand + x / kStrip % kBand;
    column = x % kCells / (kBand * kStrip) * kStrip + x % kStrip;
  }
  return static_cast<const Value*>(factors) + o * s.factor_strides[0] + row * s.factor_strides[2] +
         (column < s.last ? column : s.last - 1) * s.factor_strides[3];
}

}  // namespace frazil::fft::codegen
