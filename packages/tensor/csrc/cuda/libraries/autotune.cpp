// Finds, times and verifies a library's candidate algorithms, and stores the winner in the disk
// cache.
#include "cuda/libraries/autotune.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <utility>

#include "cuda/codegen/disk_cache.h"
#include "cuda/runtime/utility_kernels.h"

namespace frazil::tensor::cuda {
namespace {

constexpr double kWorthRetiming = 1.15;  // times the fastest
// Noise should not make two runs choose differently, so the earlier of close ones wins.
constexpr double kWorthSwitching = 1.02;
constexpr int kRounds = 3;
// Change this when a winner must meet new conditions, so that earlier ones are forgotten.
constexpr char kCachePrefix[] = "verified choice ";

struct Timing {
  std::vector<double> seconds;  // By candidate.
  size_t best;
};

Timing time_candidates(DeviceContext& context, const TestBench& bench, const Candidates& runnable) {
  std::vector<double> seconds = time_each(context, runnable.size(), runnable.size(),
                                          [&](size_t i) { bench.run(*runnable[i].routine); });
  const double least = *std::min_element(seconds.begin(), seconds.end());
  std::vector<size_t> finalists;
  for (size_t i = 0; i < runnable.size(); ++i) {
    if (seconds[i] <= least * kWorthRetiming + 2e-6) finalists.push_back(i);
  }
  if (const size_t count = finalists.size(); count > 1) {
    // In turns, so that a drifting clock favours none.
    const int repeats = std::clamp(static_cast<int>(60e-6 / least), 1, 6);
    const auto again =
        time_each(context, kRounds * count, kRounds * count * repeats, [&](size_t i) {
          for (int n = 0; n < repeats; ++n) bench.run(*runnable[finalists[i % count]].routine);
        });
    for (size_t i = 0; i < count; ++i) {
      double rounds[kRounds];
      for (int round = 0; round < kRounds; ++round) rounds[round] = again[round * count + i];
      std::sort(rounds, rounds + kRounds);
      seconds[finalists[i]] = rounds[kRounds / 2] / repeats;
    }
  }
  size_t best = finalists.front();
  for (size_t i : finalists) {
    if (seconds[i] * kWorthSwitching < seconds[best]) best = i;
  }
  return {std::move(seconds), best};
}

// Empty if there is no room for a second set of operands. The first candidate is then taken on
// trust, as small problems' are.
std::optional<TestBench> bench_for(DeviceContext& context, const Contraction& problem,
                                   const Words& like, const Candidates& runnable) {
  size_t workspace = 0;
  for (const Candidate& c : runnable) workspace = std::max(workspace, c.routine->workspace_bytes());
  try {
    return TestBench(context, problem, like, workspace);
  } catch (const OutOfMemory&) {
    return std::nullopt;
  }
}

// Verifies only the fastest, and one other (the witness) to compare it with. That is usually
// enough.
bool is_confirmed(const TestBench& bench, const Candidates& runnable, size_t best) {
  std::vector<Routine*> routines{runnable[best].routine.get()};
  // The far end of the list is the likeliest to hold another kind of kernel.
  const size_t witness = 2 * best < runnable.size() ? runnable.size() - 1 : 0;
  if (witness != best) routines.push_back(runnable[witness].routine.get());
  const std::vector<bool> right = bench.verify(routines);
  return right.front() && right.back();
}

// Takes those that are wrong out of `runnable`, and returns them.
Candidates remove_wrong(const TestBench& bench, Candidates& runnable) {
  std::vector<Routine*> routines;
  for (const Candidate& candidate : runnable) routines.push_back(candidate.routine.get());
  const std::vector<bool> right = bench.verify(routines);
  Candidates all = std::exchange(runnable, {}), wrong;
  for (size_t i = 0; i < all.size(); ++i)
    (right[i] ? runnable : wrong).push_back(std::move(all[i]));
  return wrong;
}

void log_tuning(const std::string& key, const Candidates& runnable, const Timing& timing,
                const Candidates& wrong) {
  std::string report = "frazil: timed " + key.substr(key.rfind('\n') + 1) + "\n";
  for (size_t i = 0; i < runnable.size(); ++i) {
    char line[64];
    std::snprintf(line, sizeof line, "  %c %9.1f us  ", i == timing.best ? '*' : ' ',
                  timing.seconds[i] * 1e6);
    report += line + runnable[i].name + "\n";
  }
  for (const Candidate& candidate : wrong) report += "    wrong result  " + candidate.name + "\n";
  std::fputs(report.c_str(), stderr);
}

bool is_only(const Candidates& candidates, std::optional<int> rank) {
  return candidates.size() == 1 && candidates.front().rank == rank;
}

Candidates search(const TunedRoutine::Finder& find, std::optional<int> saved, bool tunes) {
  Candidates found = saved ? find(*saved, false) : Candidates();
  return is_only(found, saved) ? found : find(0, tunes);
}

}  // namespace

TunedRoutine::TunedRoutine(DeviceContext& context, std::string key,
                           std::optional<Contraction> problem, bool tunes, bool slow, Finder find)
    : context_(context),
      key_(std::move(key)),
      problem_(problem),
      tunes_(tunes),
      find_(std::move(find)) {
  if (const auto text = tunes ? disk_cache().load(kCachePrefix + key_) : std::nullopt) {
    saved_ = std::atoi(text->c_str());
  }
  if (problem && !saved_) {
    for (UtilityKernel which : {UtilityKernel::Verify, UtilityKernel::Noise})
      utility_kernel(context, which);
  }
  auto job = [find = find_, saved = saved_, tunes] {
    return std::make_shared<Candidates>(search(find, saved, tunes));
  };
  if (slow) {
    found_ = in_background(std::move(job), /*urgent=*/true);
  } else {
    std::promise<std::shared_ptr<Candidates>> now;
    now.set_value(job());
    found_ = now.get_future().share();
  }
}

bool TunedRoutine::is_built(std::chrono::milliseconds patience) const {
  return found_.wait_for(patience) == std::future_status::ready;
}

bool TunedRoutine::load() {
  if (loaded_) return chosen_.routine != nullptr;
  Candidates found;
  try {
    // An attempt that has thrown may have taken what was found.
    found = std::exchange(tried_, true) ? search(find_, saved_, tunes_) : std::move(*found_.get());
  } catch (const OutOfMemory&) {
    context_.memory.make_room_for_libraries();
    found = search(find_, saved_, tunes_);
  }
  while (problem_ && !tunes_ && !found.empty() && is_wrong(found.front())) {
    found = find_(found.front().rank + 1, false);
  }
  if (!found.empty()) chosen_ = found.front();
  if (tunes_ && !is_only(found, saved_)) untried_ = std::move(found);
  loaded_ = true;
  return chosen_.routine != nullptr;
}

void TunedRoutine::run(const Words& words, const Grid& grid, void* workspace, cudaStream_t stream) {
  try {
    chosen_.routine->run(words, grid, workspace, stream);
  } catch (const std::runtime_error&) {
    // A cuDNN plan whose code once found no room on the GPU fails for good, but a new one may work.
    const Candidates again = find_(chosen_.rank, false);
    if (!is_only(again, chosen_.rank) || again[0].routine->workspace_bytes() != workspace_bytes()) {
      throw;
    }
    again[0].routine->run(words, grid, workspace, stream);
    replaced_.push_back(std::exchange(chosen_, again[0]));
  }
}

bool TunedRoutine::is_wrong(const Candidate& candidate) {
  const auto bench = bench_for(context_, *problem_, Words(3), {candidate});
  if (!bench || bench->verify({candidate.routine.get()}).front()) return false;
  if (std::getenv("FRAZIL_LOG_TUNING")) log_tuning(key_, {}, {}, {candidate});
  return true;
}

bool TunedRoutine::tune(const Words& like) {
  const Candidates candidates = std::exchange(untried_, {});
  const auto bench = bench_for(context_, *problem_, like, candidates);
  if (!bench) return true;

  // A first run loads the code. A library may also propose what it then refuses.
  Candidates runnable, wrong;
  for (const Candidate& candidate : candidates) {
    try {
      bench->run(*candidate.routine);
      runnable.push_back(candidate);
    } catch (const std::runtime_error&) {
      cudaGetLastError();
    }
  }
  if (runnable.empty()) return true;  // The first will say why.

  Timing timing = time_candidates(context_, *bench, runnable);
  if (!is_confirmed(*bench, runnable, timing.best)) {
    wrong = remove_wrong(*bench, runnable);
    if (!runnable.empty()) timing = time_candidates(context_, *bench, runnable);
  }
  if (std::getenv("FRAZIL_LOG_TUNING")) log_tuning(key_, runnable, timing, wrong);
  if (runnable.empty()) {
    chosen_ = {};
    return false;
  }
  chosen_ = runnable[timing.best];
  disk_cache().store(kCachePrefix + key_, std::to_string(chosen_.rank));
  return true;
}

}  // namespace frazil::tensor::cuda
