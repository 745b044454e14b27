// The FFT of a tile's lines, as one thread sees it. Points stay in shared memory between rounds.
#pragma once

#include "codegen/device/line.cuh"

namespace frazil::fft::codegen {

// A butterfly writes the slots that it read, so one barrier parts two rounds. `analyse` leaves the
// modes in the order of reversed digits, and `synthesise`, its transpose, starts from that order.
// Both have a negative exponent: the other sign is this one between two conjugations.
template <class Spec>
class Tile {
  using T = typename Spec::Real;
  static constexpr Sweep kSweep = Spec::sweep();
  static constexpr Rounds kRounds = kSweep.rounds;
  static constexpr unsigned kPoints = kSweep.points, kThreads = kSweep.threads;

 public:
  static constexpr int kLast = kRounds.count - 1;
  static constexpr unsigned kLastRadix = kRounds.radix[kLast];

  // The tile has the lines from `first` that come before `end`.
  __forceinline__ Tile(unsigned thread, unsigned first, unsigned end) {
    constexpr Sweep s = kSweep;
    const unsigned local = s.line_of(thread);
    rank = s.rank_of(thread);
    line = first + local;
    active = thread < s.lines * s.threads && line < end;
    slots_ = reinterpret_cast<Complex<T>*>(shared_memory) + s.place(local, 0);
  }

  __forceinline__ Complex<T>& mode(unsigned k) const {
    constexpr Rounds rounds = kRounds;
    return slot(rounds.slot_of_mode(k));
  }

  // Shares kItems among the line's threads: `get(j, v)` and then `use(j, v)` for each item j, with
  // kWidth points in v. With kEarly, a thread starts all its loads before it uses any.
  template <unsigned kItems, unsigned kWidth, bool kEarly, class Get, class Use>
  __forceinline__ void share(Get get, Use use) const {
    if (!active) return;
    constexpr unsigned kTurns = (kItems + kThreads - 1) / kThreads;
    // Left undefined, a skipped turn would hold its registers from one tile to the next.
    Complex<T> v[kTurns][kWidth] = {};
#pragma unroll
    for (unsigned turn = 0; turn < kTurns; ++turn) {
      const unsigned j = rank + turn * kThreads;
      if ((turn + 1) * kThreads > kItems && j >= kItems) break;
      get(j, v[turn]);
      if constexpr (!kEarly) use(j, v[turn]);
    }
    if constexpr (kEarly) {
#pragma unroll
      for (unsigned turn = 0; turn < kTurns; ++turn) {
        const unsigned j = rank + turn * kThreads;
        if ((turn + 1) * kThreads <= kItems || j < kItems) use(j, v[turn]);
      }
    }
  }

  // The same for the pairs of modes k and kPoints - k. Modes 0 and kPoints / 2 pair with
  // themselves.
  template <bool kEarly, class Get, class Use>
  __forceinline__ void share_pairs(Get get, Use use) const {
    Complex<T> middle[2] = {};
    const bool has_middle = kPoints % 2 == 0 && active && rank == kThreads - 1;
    if (has_middle) get(kPoints / 2, middle);
    share<(kPoints + 1) / 2, 2, kEarly>(get, use);
    if (has_middle) use(kPoints / 2, middle);
  }

  // `read(j, constant)` gives a cell. `finish(j, v)` gets the modes j + q * kPoints / kLastRadix.
  template <int kRound = 0, class Read, class Finish>
  __forceinline__ void analyse(Read read, Finish finish) const {
    constexpr unsigned kRadix = kRounds.radix[kRound], kItems = kPoints / kRadix;
    share<kItems, kRadix, kRound == 0>(
        [&](unsigned j, Complex<T>(&v)[kRadix]) {
          if constexpr (kRound > 0) {
            fetch<kRound>(j, v);
          } else {
#pragma unroll
            for (unsigned q = 0; q < kRadix; ++q) v[q] = read(j, q * kItems);
          }
        },
        [&](unsigned j, Complex<T>(&v)[kRadix]) {
          butterfly(v);
          if constexpr (kRound == kLast) {
            finish(j, v);
          } else {
            turn<kRound>(j, v);
            keep<kRound>(j, v);
          }
        });
    if constexpr (kRound < kLast) {
      __syncthreads();
      analyse<kRound + 1>(read, finish);
    }
  }

  // Leaves the modes in shared memory, where every thread of the line can read them.
  template <class Read>
  __forceinline__ void analyse(Read read) const {
    analyse(read, [&](unsigned j, Complex<T>(&v)[kLastRadix]) { keep<kLast>(j, v); });
    __syncthreads();
  }

  // From shared memory, starting with that round. `write(j, constant, value)` takes a cell.
  template <int kRound = kLast, class Write>
  __forceinline__ void synthesise(Write write) const {
    if constexpr (kRound >= 0) {
      constexpr unsigned kRadix = kRounds.radix[kRound];
      __syncthreads();
      share<kPoints / kRadix, kRadix, false>(
          [&](unsigned j, Complex<T>(&v)[kRadix]) {
            fetch<kRound>(j, v);
            if constexpr (kRound < kLast) turn<kRound>(j, v);
          },
          [&](unsigned j, Complex<T>(&v)[kRadix]) { synthesise_one<kRound>(j, v, write); });
      synthesise<kRound - 1>(write);
    }
  }

  template <int kRound, unsigned kRadix, class Write>
  __forceinline__ void synthesise_one(unsigned j, Complex<T> (&v)[kRadix], Write write) const {
    butterfly(v);
    if constexpr (kRound > 0) {
      keep<kRound>(j, v);
    } else {
#pragma unroll
      for (unsigned q = 0; q < kRadix; ++q) write(j, q * (kPoints / kRadix), v[q]);
    }
  }

  unsigned rank, line;  // This thread among those of its line, and that line's number.
  bool active;          // A thread without a line only joins the barriers.

 private:
  __forceinline__ Complex<T>& slot(unsigned index, unsigned constant = 0) const {
    constexpr unsigned kStep = kSweep.place(0, 1);
    return (slots_ + index * kStep)[constant * kStep];
  }

  template <int kRound, unsigned kRadix>
  __forceinline__ void fetch(unsigned j, Complex<T> (&v)[kRadix]) const {
    constexpr Rounds rounds = kRounds;
    const unsigned first = rounds.first_slot(kRound, j);
#pragma unroll
    for (unsigned q = 0; q < kRadix; ++q) v[q] = slot(first, q * rounds.stride[kRound]);
  }

  template <int kRound, unsigned kRadix>
  __forceinline__ void keep(unsigned j, Complex<T> (&v)[kRadix]) const {
    constexpr Rounds rounds = kRounds;
    const unsigned first = rounds.first_slot(kRound, j);
#pragma unroll
    for (unsigned q = 0; q < kRadix; ++q) slot(first, q * rounds.stride[kRound]) = v[q];
  }

  // Multiplies by the roots that lie between this round and the next.
  template <int kRound, unsigned kRadix>
  __forceinline__ void turn(unsigned j, Complex<T> (&v)[kRadix]) const {
    constexpr unsigned kSpan = kRounds.span(kRound), kFine = kRounds.fine[kRound];
    constexpr unsigned kTable = kRounds.table[kRound];
    const Complex<T>* roots = Spec::roots() + kTable + (kRound == 0 ? j : j % kSpan);
    Complex<T> fine[kFine], coarse{};
#pragma unroll
    for (unsigned q = 1; q < kRadix; ++q) {
      if (q < kFine) {
        fine[q] = load_root(roots + (q - 1) * kSpan);
        v[q] = v[q] * fine[q];
      } else if (q % kFine == 0) {
        coarse = load_root(roots + (kFine - 2 + q / kFine) * kSpan);
        v[q] = v[q] * coarse;
      } else {
        v[q] = v[q] * (coarse * fine[q % kFine]);
      }
    }
  }

  Complex<T>* slots_;
};

}  // namespace frazil::fft::codegen
