// What a tile does in each form of sweep: what it reads, what it makes of the modes, what it
// writes.
#pragma once

#include "codegen/device/tile.cuh"

namespace frazil::fft::codegen {

template <class Spec>
class Forms {
  using T = typename Spec::Real;
  using C = Complex<T>;
  static constexpr Sweep kSweep = Spec::sweep();
  static constexpr unsigned kPoints = kSweep.points, kGroups = kSweep.groups;
  static constexpr int kForm = kSweep.form, kFactor = kSweep.factor, kLast = Tile<Spec>::kLast;
  static constexpr unsigned kRadix = Tile<Spec>::kLastRadix, kGap = kPoints / kRadix;
  static constexpr bool kFlips = kSweep.sign > 0, kBackward = kSweep.backward;
  static constexpr bool kScaled = kSweep.scaled, kTwists = kSweep.twists, kEven = kSweep.even;

 public:
  // The tile of lines from `first` and before `end`, in sweep `which` of the launch.
  __forceinline__ Forms(const Arguments& args, int which, unsigned thread, unsigned first,
                        unsigned end)
      : tile_(thread, first, end),
        at_(tile_.line),
        in_(args.in[which], args.spill, at_),
        out_(args.out[which], args.spill, at_),
        factors_(args.factors),
        scale_(kScaled ? T(args.scale) : 1),
        edge_(args.edge) {}

  __forceinline__ void run() const {
    if constexpr (kForm == kFourier && kFactor != kNoFactor) {
      filter();
    } else if constexpr (kForm == kFourier) {
      fourier();
    } else if constexpr (kForm == kPacked && kBackward) {
      to_real();
    } else if constexpr (kForm == kPacked) {
      to_half();
    } else {
      series();
    }
    constexpr unsigned kThreads = kSweep.threads;
    if (tile_.active) out_.clear_padding(tile_.rank, kThreads);
  }

 private:
  __forceinline__ C twist(unsigned k) const {
    constexpr unsigned kTable = kSweep.twist_table;
    const C* roots = Spec::roots() + kTable;
    const unsigned power = at_.g * k;
    return load_root(roots + power % kTwistStep) *
           load_root(roots + kTwistStep + power / kTwistStep);
  }

  __forceinline__ C pair_root(unsigned k) const {
    constexpr unsigned kTable = kSweep.pair_table;
    return load_root(Spec::roots() + kTable + (kForm == kHartley ? 0 : k));
  }

  // Real rows that cannot be packed go through the complex DFT. On the way back each inner mode
  // counts twice, for its mirror image, and only real parts are kept.
  __forceinline__ void fourier() const {
    constexpr bool kFromReal = kSweep.in.cell == kRealCell, kToReal = kSweep.out.cell == kRealCell;
    const auto is_edge = [](unsigned k) { return k == 0 || 2 * k == kPoints; };
    tile_.analyse(
        [&](unsigned j, unsigned constant) {
          C v = conjugate(in_.get(j, constant), kFlips);
          if constexpr (kTwists && kBackward) v = v * twist(j + constant);
          if constexpr (kToReal) v = is_edge(j + constant) ? C{v.re * edge_, 0} : v * T(2);
          return v;
        },
        [&](unsigned j, C(&modes)[kRadix]) {
#pragma unroll
          for (unsigned q = 0; q < kRadix; ++q) {
            C v = modes[q];
            if constexpr (kTwists && !kBackward) v = v * twist(j + q * kGap);
            if constexpr (kFromReal) v = is_edge(j + q * kGap) ? C{v.re * edge_, 0} : v;
            out_.set(j, q * kGap, conjugate(v, kFlips) * scale_);
          }
        });
  }

  // The last round there and the first round back share their registers.
  __forceinline__ void filter() const {
    constexpr int64_t kStride = kSweep.factor_strides[1];
    const auto write = [&](unsigned j, unsigned constant, C v) {
      out_.set(j, constant, conjugate(v, !kFlips) * scale_);
    };
    const T* reals = first_factor<Spec, T>(factors_, at_.o, at_.x);
    const C* complexes = first_factor<Spec, C>(factors_, at_.o, at_.x);
    const T across = kFactor == kReciprocalFactor && tile_.active ? *reals : 0;
    tile_.analyse(
        [&](unsigned j, unsigned constant) { return conjugate(in_.get(j, constant), kFlips); },
        [&](unsigned j, C(&v)[kRadix]) {
          constexpr unsigned kLength = kPoints * kGroups, kStep = kGap * kGroups;
          const unsigned lowest = at_.g + j * kGroups;
#pragma unroll
          for (unsigned q = 0; q < kRadix; ++q) {
            // Only the middle point of an odd radix can lie in either half of the spectrum.
            const bool low = 2 * q + 1 == kRadix ? 2 * lowest < kStep : 2 * q < kRadix;
            const int64_t ahead = lowest * kStride + q * kStep * kStride;
            const int64_t index = kEven && !low ? kLength * kStride - ahead : ahead;
            if constexpr (kFactor == kReciprocalFactor) {
              const T mode = T(lowest) + (low ? T(q * kStep) : -T(kLength - q * kStep));
              v[q] = v[q] * inverse_square(mode, across);
            } else if constexpr (kFactor == kRealFactor) {
              v[q] = v[q] * reals[index];
            } else {
              v[q] = v[q] * conjugate(complexes[index], kFlips);
            }
            v[q] = conjugate(v[q]);
          }
          tile_.template synthesise_one<kLast>(j, v, write);
        });
    tile_.template synthesise<kLast - 1>(write);
  }

  __forceinline__ void fetch_pair(unsigned k, C (&v)[2]) const {
    v[0] = tile_.mode(k);
    v[1] = tile_.mode(k == 0 ? 0 : kPoints - k);
  }

  // Keeps the conjugates, with which `synthesise` gives the conjugate of the inverse DFT.
  __forceinline__ void keep_pair(unsigned k, const C (&v)[2]) const {
    tile_.mode(k) = conjugate(v[0]);
    if (k != 0) tile_.mode(kPoints - k) = conjugate(v[1]);
  }

  // With z the DFT of (even + i odd) cells and w = exp(-pi i / n), twice the row's spectrum is
  //   (z[k] + conj z[n - k]) - i w^k (z[k] - conj z[n - k]).
  // With the conjugate root, the same step goes the other way.
  __forceinline__ void untangle(unsigned k, C (&v)[2]) const {
    const C sum = v[0] + conjugate(v[1]), gap = v[0] - conjugate(v[1]);
    const C odd = gap * conjugate(times_i(pair_root(k)), kBackward);
    v[0] = sum - odd;
    v[1] = conjugate(sum + odd);
  }

  __forceinline__ void to_half() const {
    tile_.analyse([&](unsigned j, unsigned constant) { return in_.get(j, constant); });
    tile_.template share_pairs<false>([&](unsigned k, C(&v)[2]) { fetch_pair(k, v); },
                                      [&](unsigned k, C(&v)[2]) {
                                        untangle(k, v);
                                        const T scale = T(0.5) * (k == 0 ? scale_ * edge_ : scale_);
                                        out_.set(k, 0, conjugate(v[0], kFlips) * scale);
                                        if (2 * k != kPoints)
                                          out_.set(kPoints - k, 0, conjugate(v[1], kFlips) * scale);
                                      });
  }

  __forceinline__ void to_real() const {
    constexpr bool kSpills = kSweep.in.spill;
    tile_.template share_pairs<true>(
        [&](unsigned k, C(&v)[2]) {
          v[0] = in_.get(k);
          v[1] = kSpills && k == 0 ? in_.get_spilt() : in_.get(kPoints - k);
        },
        [&](unsigned k, C(&v)[2]) {
          // As in NumPy, the imaginary parts of the first and last modes do not count.
          for (C& mode : v) mode = k == 0 ? C{mode.re * edge_, 0} : conjugate(mode, !kFlips);
          untangle(k, v);
          keep_pair(k, v);
        });
    tile_.synthesise(
        [&](unsigned j, unsigned constant, C v) { out_.set(j, constant, conjugate(v) * scale_); });
  }

  // A cosine series comes from the DFT of the even cells followed by the odd ones in reverse
  // (Makhoul 1980). With the odd cells negated, that gives the sine series from its far end.
  static __forceinline__ bool is_odd(unsigned n) { return kForm != kHartley && 2 * n >= kPoints; }
  static __forceinline__ unsigned cell_of(unsigned n) {
    return kForm == kHartley ? n : is_odd(n) ? 2 * (kPoints - n) - 1 : 2 * n;
  }
  static __forceinline__ unsigned term_of(unsigned k) {
    return kForm == kSine ? kPoints - 1 - k : k;
  }

  // From the modes k and kPoints - k to the terms of those numbers. Term kPoints does not exist.
  __forceinline__ void to_terms(C root, C (&v)[2]) const {
    const C a = v[0] * root, b = v[1] * conjugate(root);
    v[0] = a + b;
    v[1] = times_i(a - b);
  }

  // Back to twice the modes.
  __forceinline__ void from_terms(unsigned k, C root, C (&v)[2]) const {
    const C a = v[0], b = times_i(k != 0 ? v[1] : kForm == kHartley ? a : C{0, 0});
    v[0] = (a - b) * conjugate(root);
    v[1] = (a + b) * root;
    keep_pair(k, v);
  }

  __forceinline__ void series() const {
    const auto read = [&](unsigned j, unsigned constant) {
      const unsigned n = j + constant;
      return in_.get(cell_of(n)) * T(kForm == kSine && is_odd(n) ? -1 : 1);
    };
    const auto write = [&](unsigned j, unsigned constant, C v) {
      const unsigned n = j + constant;
      out_.set(cell_of(n), 0, conjugate(v) * (kForm == kSine && is_odd(n) ? -scale_ : scale_));
    };
    const auto fetch = [&](unsigned k, C(&v)[2]) { fetch_pair(k, v); };
    if constexpr (kBackward) {
      tile_.template share_pairs<true>(
          [&](unsigned k, C(&v)[2]) {
            v[0] = in_.get(term_of(k));
            v[1] = in_.get(term_of(k == 0 ? 0 : kPoints - k));
          },
          [&](unsigned k, C(&v)[2]) { from_terms(k, pair_root(k), v); });
      tile_.synthesise(write);
    } else if constexpr (kFactor == kNoFactor) {
      tile_.analyse(read);
      tile_.template share_pairs<false>(fetch, [&](unsigned k, C(&v)[2]) {
        to_terms(pair_root(k), v);
        out_.set(term_of(k), 0, v[0]);
        if (k != 0 && 2 * k != kPoints) out_.set(term_of(kPoints - k), 0, v[1]);
      });
    } else {
      constexpr unsigned kRealWidth = kSweep.real_width;
      C across{1, 1};
      if (tile_.active) {
        const unsigned x = 2 * at_.x;
        across.re = *first_factor<Spec, T>(factors_, at_.o, x);
        if (x + 1 < kRealWidth) across.im = *first_factor<Spec, T>(factors_, at_.o, x + 1);
      }
      tile_.analyse(read);
      tile_.template share_pairs<false>(fetch, [&](unsigned k, C(&v)[2]) {
        const C root = pair_root(k);
        to_terms(root, v);
        const T low = k, high = kForm == kHartley ? low : kPoints - low;
#pragma unroll
        for (int side = 0; side < 2; ++side) {
          const T mode = (side == 0) != (kForm == kSine) ? low : high;
          v[side] = {v[side].re * inverse_square(mode, across.re),
                     v[side].im * inverse_square(mode, across.im)};
        }
        from_terms(k, root, v);
      });
      tile_.synthesise(write);
    }
  }

  Tile<Spec> tile_;
  Position<Spec> at_;
  Line<Spec, false> in_;
  Line<Spec, true> out_;
  const void* factors_;
  T scale_, edge_;
};

}  // namespace frazil::fft::codegen
