// Implements copy.h: long runs by memcpy, and transpositions in tiles that stay in the cache.
#include "cpu/copy.h"

#include <cstring>

#include "cpu/backend.h"
#include "cpu/loops.h"
#include "cpu/pool.h"

namespace frazil::tensor::cpu {
namespace {

constexpr int64_t kShortestRun = 64;  // In bytes.
constexpr int64_t kFewestElements = 256;
constexpr int64_t kTileRows = 256, kTileColumns = 64, kNarrowestTile = 4;

// Even pieces of `extent`, of about `most`.
int64_t piece_of(int64_t extent, int64_t most) {
  return ceil_div(extent, std::max<int64_t>(1, extent / most));
}

}  // namespace

bool try_copy(const View& from, const View& to) {
  if (to.size() < kFewestElements) return false;
  const Axes order = memory_order(to);
  View source = permuted(from, order);
  Shape& shape = source.shape;
  std::vector<Strides> strides = {source.strides, permuted(to, order).strides};
  collapse_axes(shape, strides);
  const int last = shape.size() - 1, bytes = size_of(to.dtype);
  const int across = std::find(strides[0].begin(), strides[0].end(), 1) - strides[0].begin();
  if (strides[1][last] != 1 || across > last) return false;

  // The source is a stack of matrices. Their rows are contiguous, and run along `across`.
  const bool transposes = across < last;
  const int down = transposes ? last : last - 1;
  const int64_t rows = down < 0 ? 1 : shape[down], columns = shape[across];
  if (transposes ? std::min(rows, columns) < kNarrowestTile || rows * columns < kFewestElements
                 : columns * bytes < kShortestRun)
    return false;
  const int64_t pitch = down < 0 ? 0 : strides[0][down];
  const int64_t out_pitch = down < 0 ? 0 : strides[1][transposes ? across : down];
  const int64_t height = piece_of(rows, transposes ? kTileRows : grain_for(columns));
  const int64_t width = piece_of(
      columns, transposes ? kTileRows * kTileColumns / std::min(height, kTileRows) : kGrain);
  const int64_t wide = ceil_div(columns, width), tiles = ceil_div(rows, height) * wide;
  shape[std::max(down, 0)] = shape[across] = 1;

  const auto copy_tile = [&](int64_t task) {
    const int64_t item = task / tiles, i = task % tiles / wide * height, j = task % wide * width;
    const int64_t m = std::min(height, rows - i), n = std::min(width, columns - j);
    const char* in =
        from.data<char>() + (offset_at(item, shape, strides[0], last) + i * pitch + j) * bytes;
    char* out = to.data<char>() + offset_at(item, shape, strides[1], last) * bytes;
    if (transposes) {
      return FRAZIL_SIMD_SELECT(transpose_matrix)(out + (j * out_pitch + i) * bytes, out_pitch, in,
                                                  pitch, m, n, bytes);
    }
    out += (i * out_pitch + j) * bytes;
    for (int64_t k = 0; k < m; ++k)
      std::memmove(out + k * out_pitch * bytes, in + k * pitch * bytes, n * bytes);
  };
  parallel_for(element_count(shape) * tiles, grain_for(height * width),
               [&](int64_t begin, int64_t end) {
                 for (int64_t task = begin; task < end; ++task) copy_tile(task);
               });
  return true;
}

bool repeats(const View& view) {
  for (int i = 0; i < view.rank(); ++i) {
    if (view.shape[i] > 1 && view.strides[i] == 0) return true;
  }
  return false;
}

bool is_transposed(const View& view) {
  if (!view.buffer || view.size() < kGrain / 8 || repeats(view)) return false;
  return view.shape.back() > 1 && std::abs(view.strides.back()) >= kFarStride;
}

View untransposed(const View& view) { return is_transposed(view) ? backend().dense(view) : view; }

}  // namespace frazil::tensor::cpu
