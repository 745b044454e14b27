// Implements copy.h: long runs by memcpy, and transpositions in tiles that stay in the cache.
#include "cpu/copy.h"

#include <cstring>

#include "cpu/backend.h"
#include "cpu/loops.h"
#include "cpu/pool.h"

namespace frazil::tensor::cpu {
namespace {

constexpr int64_t kShortestRun = 64, kFewestElements = 256;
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

  // The source is a stack of matrices whose rows are contiguous, and run along `across`.
  const bool transposes = across < last;
  const int64_t rows = transposes ? shape[last] : 1, columns = shape[across];
  if (transposes ? std::min(rows, columns) < kNarrowestTile || rows * columns < kFewestElements
                 : columns < kShortestRun)
    return false;
  const int64_t height = piece_of(rows, kTileRows);
  const int64_t width = piece_of(
      columns, transposes ? kTileRows * kTileColumns / std::min(height, kTileRows) : kGrain);
  const int64_t pitch = strides[0][last], out_pitch = strides[1][across];
  shape[last] = ceil_div(rows, height);
  shape[across] = ceil_div(columns, width);
  const int64_t wide = shape[across], tiles = transposes ? shape[last] * wide : wide;
  shape[last] = shape[across] = 1;
  parallel_for(
      element_count(shape) * tiles, grain_for(height * width), [&](int64_t begin, int64_t end) {
        for (int64_t task = begin; task < end; ++task) {
          const int64_t item = task / tiles, i = task % tiles / wide * height,
                        j = task % wide * width;
          const char* in = from.data<char>() +
                           (offset_at(item, shape, strides[0], last) + i * pitch + j) * bytes;
          char* out = to.data<char>() +
                      (offset_at(item, shape, strides[1], last) + j * out_pitch + i) * bytes;
          const int64_t n = std::min(width, columns - j);
          if (transposes) {
            FRAZIL_SIMD_SELECT(transpose_matrix)(out, out_pitch, in, pitch,
                                                 std::min(height, rows - i), n, bytes);
          } else if (in != out) {
            std::memcpy(out, in, n * bytes);
          }
        }
      });
  return true;
}

bool is_transposed(const View& view) {
  if (!view.buffer || view.size() < kGrain / 8) return false;
  for (int i = 0; i < view.rank(); ++i) {
    if (view.shape[i] > 1 && view.strides[i] == 0) return false;
  }
  return view.shape.back() > 1 && std::abs(view.strides.back()) >= kFarStride;
}

View untransposed(const View& view) { return is_transposed(view) ? backend().dense(view) : view; }

}  // namespace frazil::tensor::cpu
