// Sizes the tiles of a route's sweeps, and decides which sweeps share a launch.
#include "codegen/program.h"

#include <algorithm>

#include "codegen/tiling.h"

namespace frazil::fft::codegen {
namespace {

constexpr int64_t kMaxThreads = 1024, kRegisters = 64 << 10;
constexpr int64_t kMaxLength = 1 << 20, kMaxLines = int64_t{1} << 30;

// What a thread holds, in single precision; half as many in double.
constexpr int64_t kPoints = 16, kManyPoints = 32;
constexpr int64_t kRowThreads = 128, kColumnThreads = 256;  // In a block, unless a line needs more.
constexpr int64_t kLineBytes = 128;                         // Of the caches.
// Of planes that share a processor. The half spectrum of 128 x 128 cells fits.
constexpr int64_t kMaxPlaneBytes = 66 << 10;

int64_t round_up(int64_t n, int64_t unit) { return (n + unit - 1) / unit * unit; }

class Planner {
 public:
  Planner(const Transform& transform, const Gpu& gpu)
      : gpu_(gpu),
        cell_(2 * transform.real_bytes()),
        max_tile_(std::min(kMaxTileBytes, gpu.shared_bytes)) {}

  std::optional<Launch> alone(const Route::Step& step) const {
    Sweep sweep = step.sweep;
    const int64_t lines = step.planes * sweep.width;
    const bool small = is_small(step);
    if (!cut(sweep, !small && gains_by_more_points(sweep) ? kManyPoints : kPoints))
      return std::nullopt;
    if (sweep.rows) {
      sweep.lines = rows_for(sweep, kRowThreads);
    } else {
      sweep.lines = lanes_for(sweep, kLineBytes);
      // With two transforms to compute, one block's arithmetic must hide another's accesses.
      const bool is_heavy = sweep.factor != kNoFactor && sweep.lines * cell_ == kLineBytes;
      if (is_heavy && finish({{sweep}}).resident < 2) sweep.lines /= 2;
      // Where rows do not start on a line of the caches, a wider tile shares fewer with others.
      if (!small && sweep.factor == kNoFactor && sweep.width * cell_ % kLineBytes != 0) {
        Sweep wide = sweep;
        wide.lines = lanes_for(sweep, 2 * kLineBytes);
        if (finish({{wide}}).resident > 1) sweep = wide;
      }
    }
    // A small grid needs every processor more than it needs wide tiles.
    while (lines / sweep.lines < 2 * gpu_.processors && sweep.lines * sweep.threads >= 128 &&
           sweep.lines * cell_ >= (sweep.rows ? 2 * cell_ : 64)) {
      sweep.lines /= 2;
    }
    sweep.in.wide = !sweep.rows && !small;
    return finish({{sweep}, step.planes, 0, block_length(lines, sweep.lines)});
  }

  // One block for both sweeps of a plane, if that fits and leaves enough blocks.
  std::optional<Launch> whole_planes(const Route::Step& first, const Route::Step& second) const {
    Launch launch{{first.sweep, second.sweep}, first.planes, 0, first.planes};
    for (Sweep& sweep : launch.sweeps) {
      sweep.lines = sweep.width;
      const int64_t bytes = tile_bytes(sweep);
      if (bytes > max_tile_) return std::nullopt;
      if (bytes > kMaxPlaneBytes && first.planes > gpu_.processors) return std::nullopt;
      if (bytes > (16 << 10) && first.planes < gpu_.processors / 4) return std::nullopt;
      if (!cut(sweep, bytes > (20 << 10) ? kPoints : kPoints / 2)) return std::nullopt;
      if (sweep.lines * sweep.threads > kMaxThreads) return std::nullopt;
    }
    launch.sweeps[1].in.caching = kShared;
    return finish(launch);
  }

  // The second sweep a few planes behind the first, if the grid is too large for L2 and those
  // planes are not.
  std::optional<Launch> trailing_planes(const Route::Step& first, const Route::Step& second) const {
    Launch launch{{first.sweep, second.sweep}, first.planes};
    Sweep &rows = launch.sweeps[!first.sweep.rows], &columns = launch.sweeps[first.sweep.rows];
    const int64_t plane = columns.width * columns.points * cell_, window = gpu_.l2_bytes / 5;
    if (is_small(first) || plane > window) return std::nullopt;
    // The two have the same registers, so they hold about as many points.
    const bool many = gains_by_more_points(rows) || columns.points > 1000;
    const int64_t points = many ? kManyPoints : kPoints;
    if (!cut(rows, points) || !cut(columns, points)) return std::nullopt;
    columns.lines = lanes_for(columns, kLineBytes / 2);
    while (2 * columns.lines * columns.threads <= rows.threads) columns.lines *= 2;
    launch.lag = 1 + window / plane;
    launch.sweeps[0].in.caching = launch.sweeps[1].out.caching = kOnce;
    launch.sweeps[1].in.caching = kShared;
    // Alone on its processor, a block would leave it idle at each wait.
    for (; columns.lines * cell_ >= kLineBytes / 2; columns.lines /= 2) {
      rows.lines = rows_for(rows, round_up(columns.lines * columns.threads, 32));
      if (columns.lines > columns.width || rows.lines > rows.width) continue;
      Launch sized = finish(launch);
      if (sized.resident == 1) continue;
      // One of only two large blocks is missed for as long as it takes to start another.
      sized.persistent = many && sized.resident == 2;
      sized.lag += sized.persistent;
      const int64_t tiles = rows.tiles_in_plane() + columns.tiles_in_plane();
      sized.blocks = sized.persistent ? 2 * gpu_.processors : (sized.planes + sized.lag) * tiles;
      return sized;
    }
    return std::nullopt;
  }

 private:
  // Whether the data stays in L2 from one launch to the next.
  bool is_small(const Route::Step& step) const {
    return step.planes * step.sweep.width * step.sweep.points * cell_ <= gpu_.l2_bytes / 2;
  }

  int64_t tile_bytes(const Sweep& sweep) const { return sweep.lines * sweep.points * cell_; }

  bool cut(Sweep& sweep, int64_t points) const {
    const int64_t line = sweep.points * cell_;
    if (line > max_tile_) return false;
    if (line > (64 << 10)) points = kManyPoints;
    return choose_rounds(sweep, points * 8 / cell_, kManyPoints * 8 / cell_);
  }

  // More points for a thread mean fewer threads on a processor, which pays only if it saves a
  // round.
  bool gains_by_more_points(const Sweep& sweep) const {
    Sweep few = sweep, many = sweep;
    return cut(few, kPoints) && cut(many, kManyPoints) && many.rounds.count < few.rounds.count;
  }

  int64_t rows_for(const Sweep& sweep, int64_t threads) const {
    return std::clamp<int64_t>(threads / sweep.threads, 1, max_tile_ / (sweep.points * cell_));
  }

  // A tile of columns is at least `bytes` wide, as far as a block can hold it.
  int64_t lanes_for(Sweep sweep, int64_t bytes) const {
    sweep.lines = bytes / cell_;
    while (2 * sweep.lines * sweep.threads <= kColumnThreads) sweep.lines *= 2;
    while (sweep.lines > 1 &&
           (tile_bytes(sweep) > max_tile_ || sweep.lines * sweep.threads > kMaxThreads ||
            blocks_for(sweep.lines * sweep.threads, data_registers(sweep) + 24) == 0)) {
      sweep.lines /= 2;
    }
    return sweep.lines;
  }

  int64_t data_registers(const Sweep& sweep) const { return points_held(sweep) * cell_ / 4; }

  // How many blocks have room for their registers. Each quarter of a processor has its own, and
  // holds whole warps.
  static int64_t blocks_for(int64_t threads, int64_t registers) {
    return kRegisters / 128 / round_up(registers, 8) * 4 / block_length(threads, 32);
  }

  Launch finish(Launch launch) const {
    int64_t data = 0;
    for (Sweep& sweep : launch.sweeps) {
      choose_slots(sweep, cell_, gpu_.shared_bytes);
      // Products of roots cost less than their loads.
      for (int round = 0; round + 1 < sweep.rounds.count; ++round) {
        const int64_t radix = sweep.rounds.radix[round];
        sweep.rounds.fine[round] = radix > 20 ? 6 : radix > 6 ? 4 : radix;
      }
      launch.threads = std::max(launch.threads, sweep.lines * sweep.threads);
      launch.shared_bytes = std::max(launch.shared_bytes, shared_bytes(sweep, cell_));
      data = std::max(data, data_registers(sweep));
    }
    // A second block is worth a few spilt registers.
    const int64_t roomy = blocks_for(launch.threads, data + (data > 48 ? 40 : 32));
    const int64_t tight = std::min<int64_t>(2, blocks_for(launch.threads, data + 16));
    launch.resident = std::clamp<int64_t>(
        std::min({std::max(roomy, tight), gpu_.threads / round_up(launch.threads, 32),
                  (gpu_.shared_bytes + 1024) / (launch.shared_bytes + 1024)}),
        1, 16);
    return launch;
  }

  const Gpu& gpu_;
  const int64_t cell_, max_tile_;
};

size_t head_of(const std::vector<Launch>& launches) {
  const auto to_scratch = [](const Sweep& sweep) { return sweep.out.buffer == kScratch; };
  const std::vector<Sweep>& first = launches[0].sweeps;
  return std::all_of(first.begin(), first.end(), to_scratch) && first.back().factor == kNoFactor;
}

}  // namespace

std::optional<Program> plan(const Transform& transform, const Gpu& gpu) {
  for (int64_t length : transform.lengths) {
    if (length > kMaxLength || !is_smooth(length)) return std::nullopt;
  }
  if (std::max(transform.in.padded(), transform.out.padded()) > kMaxLines) return std::nullopt;
  const Route route = route_of(transform, gpu);
  for (const Route::Step& step : route.steps) {
    if (step.planes * step.sweep.width > kMaxLines) return std::nullopt;
  }

  const Planner planner(transform, gpu);
  Program program{transform.precision, {}};
  int64_t counters = 0;
  for (auto step = route.steps.begin(); step != route.steps.end();) {
    std::optional<Launch> launch;
    if (step->pairs_with_next) launch = planner.whole_planes(step[0], step[1]);
    if (step->pairs_with_next && !launch) launch = planner.trailing_planes(step[0], step[1]);
    if (!launch) launch = planner.alone(*step);
    if (!launch) return std::nullopt;
    counters = std::max(counters, launch->counters());
    step += launch->sweeps.size();
    program.launches.push_back(*launch);
  }
  const int64_t cell = 2 * transform.real_bytes();
  program.spill_offset = round_up(route.spectrum_cells * cell, 256);
  program.counter_offset = program.spill_offset + round_up(route.spill_cells * cell, 256);
  program.scratch_bytes = program.counter_offset + round_up(counters * sizeof(unsigned), 256);
  program.head = head_of(program.launches);
  return program;
}

Arguments Program::arguments(const Launch& launch, const Operands& operands) const {
  const auto& [in, factors, out, scratch, scale, edge] = operands;
  void* const buffers[] = {const_cast<void*>(in), out, scratch};
  const Sweep &first = launch.sweeps.front(), &second = launch.sweeps.back();
  char* const bytes = static_cast<char*>(scratch);
  return {{buffers[first.in.buffer], buffers[second.in.buffer]},
          {buffers[first.out.buffer], buffers[second.out.buffer]},
          factors,
          bytes + spill_offset,
          reinterpret_cast<unsigned*>(bytes + counter_offset),
          scale,
          edge,
          static_cast<unsigned>(launch.planes),
          static_cast<unsigned>(launch.lag)};
}

}  // namespace frazil::fft::codegen
