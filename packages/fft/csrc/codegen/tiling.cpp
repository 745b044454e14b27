#include "codegen/tiling.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "core/layout.h"

namespace frazil::fft::codegen {
namespace {

constexpr int64_t kMaxLineThreads = 1024;
// Instructions for each point, roughly: of a round's loads, stores and roots, and of a factor of 2.
constexpr double kRoundCost = 10, kLevelCost = 3;

bool pairs_modes(const Sweep& sweep) { return sweep.form != kFourier; }

// Calls `visit` with each way of writing `rest` as more radices, in rising order.
template <class Visit>
void factorise(Rounds rounds, int64_t rest, int64_t max_radix, const Visit& visit) {
  if (rest == 1) return visit(rounds);
  if (rounds.count == kMaxRounds) return;
  const int64_t lowest = rounds.count == 0 ? 2 : rounds.radix[rounds.count - 1];
  ++rounds.count;
  for (int64_t radix = lowest; radix <= std::min(rest, max_radix); ++radix) {
    rounds.radix[rounds.count - 1] = radix;
    if (rest % radix == 0) factorise(rounds, rest / radix, max_radix, visit);
  }
}

// The work of a line, idle threads included, with a penalty for straying from `points` a thread.
double cost_of(const Sweep& sweep, int64_t points) {
  double work = 0;
  for (int round = 0; round < sweep.rounds.count; ++round) {
    const int64_t radix = sweep.rounds.radix[round];
    const int64_t turns = block_length(sweep.points / radix, sweep.threads);
    work += turns * sweep.threads * radix * (kRoundCost + kLevelCost * std::log2(radix));
  }
  const double share = double(sweep.points) / sweep.threads;
  work *= 1 + 0.15 * std::abs(std::log2(share / points));
  work *= 1 + std::max(0.0, double(points_held(sweep)) / points - 1.25);
  // The threads of a row should read whole bursts of memory together.
  return sweep.rows && sweep.threads < 8 ? work * (1 + 1.0 / sweep.threads) : work;
}

// The cycles of shared memory that the first threads need for one access in each phase, or
// with `ideal` would need without conflicts.
int64_t bank_cycles(const Sweep& sweep, int64_t cell_bytes, bool ideal = false) {
  const unsigned banks = 128 / cell_bytes;
  const unsigned threads = std::min<int64_t>(128, sweep.lines * sweep.threads);
  const Rounds& rounds = sweep.rounds;
  int64_t cycles = 0;
  for (int phase = 0; phase < rounds.count + pairs_modes(sweep); ++phase) {
    const bool pairs = phase == rounds.count;
    for (unsigned first = 0; first < threads; first += banks) {
      int hits[16] = {};
      for (unsigned thread = first; thread < std::min(first + banks, threads); ++thread) {
        const unsigned j = sweep.rank_of(thread);
        if (j >= sweep.points / (pairs ? 2 : rounds.radix[phase])) continue;
        const unsigned slot = pairs ? rounds.slot_of_mode(j) : rounds.first_slot(phase, j);
        ++hits[sweep.place(sweep.line_of(thread), slot) % banks];
      }
      const int most = *std::max_element(hits, hits + banks);
      cycles += ideal ? most > 0 : most;
    }
  }
  return cycles;
}

// pads[r] follows each run of digit r.
void lay_out(Sweep& sweep, const std::vector<int64_t>& pads) {
  int64_t slots = 1;
  for (int64_t round = sweep.rounds.count - 1; round >= 0; --round) {
    sweep.rounds.stride[round] = slots;
    slots = slots * sweep.rounds.radix[round] + pads[round];
  }
  sweep.line_slots = slots;
}

}  // namespace

bool choose_rounds(Sweep& sweep, int64_t points, int64_t max_radix) {
  double lowest = std::numeric_limits<double>::infinity();
  Sweep trial = sweep;
  factorise({}, sweep.points, max_radix, [&](const Rounds& rounds) {
    trial.rounds = rounds;
    trial.rounds.count = std::max<int64_t>(rounds.count, 1);
    for (int round = 0; round < trial.rounds.count; ++round) {
      for (int64_t turns = 1; turns <= 16; ++turns) {
        trial.threads = block_length(sweep.points / rounds.radix[round], turns);
        if (trial.threads > kMaxLineThreads) continue;
        if (const double cost = cost_of(trial, points); cost < lowest) lowest = cost, sweep = trial;
      }
    }
  });
  return std::isfinite(lowest);
}

void choose_slots(Sweep& sweep, int64_t cell_bytes, int64_t max_bytes) {
  std::vector<int64_t> pads(sweep.rounds.count);
  const int64_t fewest = bank_cycles(sweep, cell_bytes, true);
  double lowest = std::numeric_limits<double>::infinity();
  const auto cost = [&] {
    lay_out(sweep, pads);
    const double growth = std::pow(double(sweep.line_slots) / sweep.points, 2);
    if (shared_bytes(sweep, cell_bytes) > max_bytes || (1 + fewest) * growth >= lowest)
      return lowest;
    return (1 + bank_cycles(sweep, cell_bytes)) * growth;
  };
  // The best pad of a digit depends on that of the next, so each two are tried together.
  lowest = cost();
  for (size_t round = pads.size() - 1; round > 0; --round) {
    std::vector<int64_t> best = pads;
    for (pads[round] = 0; pads[round] < 16; ++pads[round]) {
      for (pads[round - 1] = 0; pads[round - 1] < 16; ++pads[round - 1]) {
        if (const double trial = cost(); trial < lowest) lowest = trial, best = pads;
      }
    }
    pads = best;
  }
  lay_out(sweep, pads);
}

int64_t shared_bytes(const Sweep& sweep, int64_t cell_bytes) {
  const bool in_registers = sweep.rounds.count == 1 && !pairs_modes(sweep);
  return in_registers ? 0 : sweep.lines * sweep.line_slots * cell_bytes;
}

int64_t points_held(const Sweep& sweep) {
  const Rounds& rounds = sweep.rounds;
  const int64_t first = pairs_modes(sweep) && sweep.backward ? 2 : rounds.radix[0];
  const int64_t loaded = first * block_length(block_length(sweep.points, first), sweep.threads);
  return std::max(loaded, rounds.radix[rounds.count - 1]);
}

}  // namespace frazil::fft::codegen
