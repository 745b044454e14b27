// Which sweeps a transform takes, and through which buffers.
#include <algorithm>
#include <cmath>

#include "codegen/program.h"

namespace frazil::fft::codegen {
namespace {

constexpr int64_t kLongAxis = 2048;   // Longer columns are split into two sweeps,
constexpr int64_t kFarPoints = 256;   // of which the one next to the modes has about this length.
constexpr int64_t kRowAlignment = 8;  // In cells, of a half spectrum in the scratch buffer.
// A spectrum of so many times the size of L2 is stored in bands of at most so many rows.
constexpr int64_t kBandedCaches = 48, kBandRows = 128;
constexpr int64_t kStripBytes = 64;  // The width of a tile of long columns.
static_assert(kRowAlignment * 2 * sizeof(float) % kStripBytes == 0);

// An array of (outer, blocks, pitch), seen by sweeps along its middle axis.
Side columns_of(Buffer buffer, Blocks blocks, int64_t length, int64_t outer, int64_t pitch) {
  Side side;
  side.buffer = buffer;
  side.outer = blocks.length * pitch;
  side.along.stride = pitch;
  if (blocks.parts > 1) side.along.block = blocks.length, side.along.jump = outer * side.outer;
  side.cells = std::min(length, blocks.padded());
  side.padded = blocks.padded();
  return side;
}

Side columns_of(Buffer buffer, int64_t length, int64_t pitch) {
  return columns_of(buffer, {1, length}, length, 1, pitch);
}

// The same array, seen by sweeps along its rows.
Side rows_of(Side side, int64_t cells, int64_t padded = 0) {
  std::swap(side.along, side.across);
  side.cells = cells, side.padded = padded;
  return side;
}

// The same array, seen by sweeps through each `count` of its planes.
Side through(Side planes, int64_t count) {
  Side side = columns_of(static_cast<Buffer>(planes.buffer), count, planes.outer);
  if (planes.along.block > 0)
    side.across.block = planes.outer, side.across.jump = planes.along.jump;
  return side;
}

// The same array with each band of rows stored in strips of `width` columns, one after another.
Side in_strips(Side side, int64_t width) {
  side.across.block = width, side.across.jump = side.outer / side.along.stride * width;
  side.along.stride = width;
  return side;
}

// Cell n of group g is g + n * groups.
Side interleaved(Side side, int64_t groups) {
  if (groups > 1) side.along.step = groups, side.along.group = 1;
  return side;
}

// Cell n of group g is g * points + n.
Side consecutive(Side side, int64_t points) {
  side.along.group = points;
  return side;
}

Side unpadded(Side side) {
  side.padded = 0;
  return side;
}

class Router {
 public:
  Router(const Transform& transform, const Gpu& gpu)
      : t_(transform),
        rank_(t_.lengths.size()),
        length_(t_.lengths[rank_ == 3]),
        row_(t_.lengths.back()),
        modes_(t_.modes(rank_ - 1)),
        outer_(t_.outer * (rank_ == 3 ? t_.lengths[0] : 1)),
        l2_bytes_(gpu.l2_bytes),
        filters_(t_.factor != kNoFactor),
        packs_(t_.kind != Kind::kComplex && row_ % 2 == 0) {
    const int64_t cell = 2 * t_.real_bytes();
    const bool is_row =
        rank_ == 1 && t_.inner == 1 && !filters_ &&
        (t_.kind != Kind::kComplex || length_ * cell <= std::min(gpu.shared_bytes, kMaxTileBytes));
    if (t_.has_walls()) {
      walls();
    } else if (is_row) {
      one_row();
    } else {
      // Beyond this, a tile that fits in shared memory would be too narrow for the memory's bursts.
      const int64_t longest = std::min<int64_t>(kLongAxis, gpu.shared_bytes / 64);
      if (rank_ < 3 && length_ > longest) split(longest);
      rank_ == 1 ? one_column() : filters_ ? filter() : t_.writes_real() ? to_real() : from_cells();
    }
  }

  Route route;

 private:
  // Makes `groups_` the divisor of the length that is nearest to the best length of a sweep.
  void split(int64_t longest) {
    const double best = std::max<double>(kFarPoints, std::sqrt(length_));
    const auto distance = [&](int64_t n) { return std::abs(std::log(n / best)); };
    for (int64_t n = 2; n <= longest; ++n) {
      if (length_ % n == 0 && distance(n) < distance(groups_)) groups_ = n;
    }
  }

  Sweep& add(int64_t outer, int64_t groups, int64_t width, int64_t points, int sign, Side in,
             Side out) {
    Sweep sweep;
    sweep.points = points, sweep.sign = sign, sweep.groups = groups, sweep.width = width;
    sweep.in = in, sweep.out = out;
    route.steps.push_back({sweep, outer * groups});
    return route.steps.back().sweep;
  }

  void pair() { route.steps.back().pairs_with_next = true; }

  // Both sides are given as rows, and a real one is counted in real cells unless it is packed.
  void add_rows(int64_t width, int sign, bool backward, Side in, Side out) {
    Sweep& sweep = add(outer_, groups_, width, packs_ ? row_ / 2 : row_, sign, in, out);
    sweep.rows = true, sweep.backward = backward, sweep.scaled = !filters_;
    if (packs_) sweep.form = kPacked;
    if (t_.kind != Kind::kComplex && !packs_) (backward ? sweep.out : sweep.in).cell = kRealCell;
  }

  // The sweep of the columns that is next to the cells: all of them, unless the axis is split.
  void add_near(int64_t width, int sign, bool backward, Side in, Side out) {
    Sweep& sweep = add(outer_, groups_, width, length_ / groups_, sign, in, out);
    sweep.twists = groups_ > 1, sweep.backward = backward;
  }

  Sweep& add_far(int64_t width, Side in, Side out) {
    return add(outer_, length_ / groups_, width, groups_, t_.sign, in, out);
  }

  // Both sides are given as planes.
  Sweep& add_first_of_three(int64_t pitch, Side in, Side out) {
    const int64_t n = t_.lengths[0];
    return add(t_.outer, 1, length_ * pitch, n, t_.sign, through(in, n), through(out, n));
  }

  void multiply(Sweep& sweep, int64_t pitch) const {
    sweep.factor = t_.factor, sweep.scaled = true, sweep.even = t_.has_even_factors();
    sweep.pitch = pitch, sweep.last = t_.factor_shape[3];
    int64_t stride = 1;
    for (int axis = 3; axis >= 0; stride *= t_.factor_shape[axis--]) {
      sweep.factor_strides[axis] = t_.factor_shape[axis] == 1 ? 0 : stride;
    }
  }

  // The input or the output, as planes of the last two axes.
  Side planes_of(Buffer buffer, int64_t pitch) const {
    const Blocks blocks = rank_ == 3 ? Blocks{1, length_} : buffer == kInput ? t_.in : t_.out;
    return columns_of(buffer, blocks, length_, outer_, pitch);
  }

  Side scratch(int64_t pitch, int64_t band) {
    route.spectrum_cells = outer_ * length_ * pitch;
    return columns_of(kScratch, {length_ / band, band}, length_, outer_, pitch);
  }

  Side scratch(int64_t pitch) {
    // A line through large planes would have each cell on a page of its own, and miss the TLB. So
    // the planes are cut into bands of rows, and the same band of all planes lies together.
    int64_t band = length_;
    if (rank_ == 3 &&
        length_ * pitch * 2 * t_.real_bytes() * t_.lengths[0] >= kBandedCaches * l2_bytes_) {
      for (band = kBandRows; length_ % band != 0;) --band;
    }
    return scratch(pitch, band);
  }

  void one_row() {
    const auto side = [&](Buffer buffer, Blocks blocks, bool real) {
      if (real && packs_) blocks.length /= 2;
      return columns_of(buffer, blocks, real ? row_ : modes_, outer_, 1);
    };
    const Blocks cells = t_.reads_real() ? t_.in : t_.out;
    const Blocks half = t_.reads_real() ? t_.out : t_.in;
    packs_ = packs_ && cells.length % 2 == 0 && half.padded() >= modes_;
    add_rows(1, t_.sign, t_.writes_real(), side(kInput, t_.in, t_.reads_real()),
             side(kOutput, t_.out, t_.writes_real()));
  }

  void one_column() {
    const int64_t width = t_.inner, near = length_ / groups_;
    const Side in = planes_of(kInput, width), out = planes_of(kOutput, width);
    if (groups_ == 1) {
      Sweep& sweep = add(outer_, 1, width, length_, t_.sign, in, out);
      sweep.scaled = true;
      if (filters_) multiply(sweep, t_.pitch);
      return;
    }
    const Side cells = interleaved(scratch(width), groups_);
    const Side modes = consecutive(scratch(width), groups_);
    add_near(width, t_.sign, false, interleaved(in, groups_), cells);
    if (filters_) {
      multiply(add_far(width, modes, modes), t_.pitch);
      add_near(width, -t_.sign, true, cells, interleaved(out, groups_));
    } else {
      add_far(width, modes, interleaved(out, near)).scaled = true;
    }
  }

  // The rows of the input, and then the columns in place in `spectrum`.
  void add_planes(Side spectrum, int64_t width) {
    const int64_t cells = packs_ ? row_ / 2 : row_;
    const Side in = rows_of(interleaved(planes_of(kInput, cells), groups_), cells);
    add_rows(length_ / groups_, t_.sign, false, in, rows_of(spectrum, modes_, width));
    pair();
    add_near(width, t_.sign, false, spectrum, groups_ > 1 ? unpadded(spectrum) : spectrum);
  }

  // The columns of `spectrum`, and then the rows. Where the columns' result can lie in the output,
  // it is overwritten while still in L2, and never costs a write to memory.
  void add_planes_back(Side spectrum, int sign) {
    const int64_t cells = packs_ ? row_ / 2 : row_;
    const Side out = interleaved(planes_of(kOutput, cells), groups_);
    Side between = out;
    if (packs_) {
      between.spill = cells, route.spill_cells = outer_ * length_;
    } else if (t_.kind != Kind::kComplex) {
      between = spectrum.buffer == kScratch ? spectrum : scratch(modes_);
    }
    add_near(modes_, sign, true, spectrum, between);
    pair();
    add_rows(length_ / groups_, sign, true, rows_of(between, modes_), rows_of(out, cells));
  }

  // Rows of a private half spectrum start on whole bursts of memory, unless they are short.
  bool aligns_rows() const { return t_.reads_real() && modes_ >= 128; }
  int64_t aligned_pitch() const {
    return aligns_rows() ? block_length(modes_, kRowAlignment) * kRowAlignment : modes_;
  }

  // For a split axis the rows are written group by group, so that the modes end in their order.
  void from_cells() {
    const Side out = planes_of(kOutput, modes_);
    const int64_t near = length_ / groups_;
    // The first two sweeps are faster on aligned rows, if a third follows that can close the gaps.
    const int64_t pitch = rank_ == 3 || groups_ > 1 ? aligned_pitch() : modes_;
    const Side spectrum = pitch == modes_ ? out : scratch(pitch, length_);
    add_planes(groups_ > 1 ? consecutive(spectrum, near) : spectrum, pitch);
    if (groups_ > 1) add_far(modes_, interleaved(spectrum, near), interleaved(out, near));
    if (rank_ == 3) {
      Axis& across = add_first_of_three(modes_, spectrum, out).in.across;
      if (pitch != modes_) across.block = modes_, across.jump = pitch;
    }
  }

  void to_real() {
    Side spectrum = planes_of(kInput, modes_);
    if (rank_ == 3) {
      add_first_of_three(modes_, spectrum, scratch(modes_));
      spectrum = scratch(modes_);
    } else if (groups_ > 1) {
      add_far(modes_, interleaved(spectrum, length_ / groups_),
              consecutive(scratch(modes_), groups_));
      spectrum = interleaved(scratch(modes_), groups_);
    }
    add_planes_back(spectrum, t_.sign);
  }

  void filter() {
    const int64_t pitch = aligned_pitch();
    Side spectrum = t_.reads_real() ? scratch(pitch) : planes_of(kOutput, pitch);
    // In strips, a tile of a plane's columns is contiguous. Factors that differ along the first
    // axis would then be read in pieces too short for the memory's bursts.
    const int64_t strip = kStripBytes / (2 * t_.real_bytes());
    const bool has_strips = rank_ == 3 && aligns_rows() && t_.factor_shape[1] == 1;
    if (has_strips) spectrum = in_strips(spectrum, strip);
    const Side cells = interleaved(spectrum, groups_), modes = consecutive(spectrum, groups_);
    add_planes(cells, pitch);
    if (rank_ == 2 && groups_ == 1) {
      multiply(route.steps.back().sweep, pitch);
      route.steps.front().pairs_with_next = false;
      const int64_t row = packs_ ? row_ / 2 : row_;
      add_rows(length_, -t_.sign, true, rows_of(cells, modes_),
               rows_of(planes_of(kOutput, row), row));
      return;
    }
    Sweep& middle =
        rank_ == 3 ? add_first_of_three(pitch, spectrum, spectrum) : add_far(pitch, modes, modes);
    multiply(middle, pitch);
    if (has_strips) middle.band = spectrum.outer / pitch, middle.strip = strip;
    add_planes_back(cells, -t_.sign);
  }

  // A sweep of a real series along an axis, in place in the output. Neighbouring columns are twins,
  // and if their number is even each two are one complex cell.
  Sweep& add_series(size_t axis, bool backward) {
    const bool rows = axis + 1 == rank_, first = axis == 0;
    const int64_t n = t_.lengths[axis];
    const int64_t width = rows ? length_ : first && rank_ == 3 ? length_ * row_ : row_;
    Side side = rows ? rows_of(columns_of(kOutput, length_, n), n) : columns_of(kOutput, n, width);
    side.cell = kTwinCell;
    if (!rows && width % 2 == 0) side = columns_of(kOutput, n, width / 2);
    Sweep& sweep = add(first ? t_.outer : outer_, 1, (width + 1) / 2, n, -1, side, side);
    sweep.form = t_.forms[axis], sweep.real_width = width;
    sweep.rows = rows, sweep.backward = backward;
    return sweep;
  }

  void walls() {
    add_series(rank_ - 1, false).in.buffer = kInput;
    if (rank_ == 3) pair(), add_series(1, false);
    multiply(add_series(0, false), row_);
    if (rank_ == 3) add_series(1, true), pair();
    add_series(rank_ - 1, true);
  }

  const Transform& t_;
  const size_t rank_;
  // The last two axes are planes: `outer_` of them, each with `length_` rows of `row_` cells, which
  // become `modes_` modes. With a single axis, all three lengths are its own.
  const int64_t length_, row_, modes_, outer_;
  const int64_t l2_bytes_;
  const bool filters_;
  bool packs_;
  int64_t groups_ = 1;  // Into which the planes' columns are split.
};

}  // namespace

Route route_of(const Transform& transform, const Gpu& gpu) { return Router(transform, gpu).route; }

}  // namespace frazil::fft::codegen
