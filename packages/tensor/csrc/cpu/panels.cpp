// Blocks and packs the float32 products of panels.h, and shares products among the threads.
#include "cpu/panels.h"

#include <cstring>
#include <limits>
#include <numeric>
#include <vector>

#include "cpu/pool.h"

namespace frazil::tensor::cpu {
namespace {

// Packed elements that are swept for each tile of rows: half of the smallest second-level caches.
constexpr int64_t kPackedElements = 72 * 1024;
constexpr int64_t kDepthChunk = 320;
// Multiply-adds that repay a task.
constexpr double kProductGrain = 1 << 18;
// Pieces beyond one a thread only balance the load, which pays for larger ones alone.
constexpr int64_t kPiecesPerThread = 4;
constexpr double kSmallestPiece = 16 * kProductGrain;

// Memory that a thread keeps, since taking it from the allocator would need a lock.
template <int purpose>
float* thread_floats(int64_t count) {
  struct alignas(64) Line {
    float values[16];
  };
  thread_local std::vector<Line> lines;
  if (static_cast<int64_t>(lines.size()) * 16 < count) lines.resize(ceil_div(count, 16));
  return lines.data()->values;
}

class MatrixRows final : public LeftOperand {
 public:
  MatrixRows(Matrix<float> a, int64_t m, int64_t k) : a_(a) {
    count = m;
    depth = k;
    chunk = ceil_div(k, ceil_div(k, kDepthChunk) * 16) * 16;
    // Each element of a row of a transposed matrix is in another line, and often another page.
    if (!a.transposed) return;
    copy_ = thread_floats<0>(chunk * kCopiedRows);
    step = kTileRows;
  }

  void locate(int64_t row, int rows, int64_t first, int64_t size, const float** runs) override {
    if (copy_ && row % kCopiedRows == 0) copy(row, first, size);
    for (int i = 0; i < kTileRows; ++i) {
      const int kept = std::min(i, rows - 1);
      runs[i] = copy_ ? copy_ + row % kCopiedRows * size + kept : a_.from(row + kept, first).data;
    }
  }

 private:
  static constexpr int64_t kCopiedRows = 16 * kTileRows;

  void copy(int64_t row, int64_t first, int64_t size) {
    const int64_t rows = std::min(kCopiedRows, count - row), whole = rows / kTileRows * kTileRows;
    for (int64_t k = 0; k < size; ++k) {
      const float* from = a_.from(row, first + k).data;
      float* to = copy_ + k * kTileRows;
      for (int64_t i = 0; i < rows; i += 16) __builtin_prefetch(from + 8 * a_.pitch + i);
      for (int64_t i = 0; i < whole; i += kTileRows) {
        std::memcpy(to + i * size, from + i, kTileRows * sizeof(float));
      }
      for (int64_t i = whole; i < rows; ++i) to[whole * size + i - whole] = from[i];
    }
  }

  Matrix<float> a_;
  float* copy_ = nullptr;
};

}  // namespace

bool suits_panels(int64_t m, int64_t n, int64_t k) {
  return m >= kTileRows && n >= 8 && k > 0 && FRAZIL_SIMD_SELECT(panel_kernels)();
}

void LeftOperand::order(int64_t size, int* place) const { std::iota(place, place + size, 0); }

void multiply_panels(LeftOperand& a, Matrix<float> b, int64_t n, const float* start,
                     int64_t start_pitch, float* c, int64_t pitch, bool pairs) {
  const PanelKernels& kernels =
      pairs ? *FRAZIL_SIMD_SELECT(pair_kernels)() : *FRAZIL_SIMD_SELECT(panel_kernels)();
  const int64_t width = kernels.width, chunk = std::min(a.chunk, a.depth);
  const int64_t blocks = ceil_div(n, std::max<int64_t>(1, kPackedElements / chunk / width) * width);
  const int64_t block = ceil_div(n, blocks * width) * width;
  float* panels = thread_floats<1>(block * chunk);
  std::vector<int> place(chunk);
  std::vector<const float*> runs(a.taps * kTileRows);

  for (int64_t left = 0; left < n; left += block) {
    const int64_t columns = std::min(block, n - left);
    for (int64_t first = 0; first < a.depth; first += chunk) {
      const int64_t size = std::min(chunk, a.depth - first);
      if (first == 0 || size < chunk) a.order(size, place.data());
      kernels.pack(panels, b.from(first, left).data, b.pitch, b.transposed, size, columns,
                   place.data());
      const float* sums = first == 0 ? start : c;
      Tile tile;
      tile.runs = runs.data();
      tile.taps = a.taps;
      tile.run = size / a.taps;
      tile.step = a.step;
      tile.start_pitch = first == 0 ? start_pitch : pitch;
      tile.pitch = pitch;
      for (int64_t row = 0; row < a.count; row += kTileRows) {
        tile.rows = std::min<int64_t>(kTileRows, a.count - row);
        a.locate(row, tile.rows, first, size, runs.data());
        for (int64_t j = 0; j < columns; j += width) {
          tile.panel = panels + j * size;
          tile.columns = std::min(width, columns - j);
          tile.start = sums ? sums + row * tile.start_pitch + left + j : nullptr;
          tile.c = c + row * pitch + left + j;
          kernels.multiply(tile);
        }
      }
    }
  }
}

void multiply_panels(int64_t m, int64_t n, int64_t k, Matrix<float> a, Matrix<float> b,
                     const float* start, int64_t start_pitch, float* c, int64_t pitch, bool pairs) {
  MatrixRows rows(a, m, k);
  multiply_panels(rows, b, n, start, start_pitch, c, pitch, pairs);
}

void for_each_piece(int64_t items, int64_t m, int64_t n, int64_t k,
                    const std::function<void(const Piece&)>& compute) {
  // Reading the matrix of a matrix-vector product takes as long as several products with it.
  const double work = static_cast<double>(std::max<int64_t>(m, 4)) * n * k;
  const int64_t threads = thread_count(), unit = n >= 128 ? 64 : 16;
  const int64_t most = std::clamp<double>(work / kProductGrain, 1, ceil_div(2 * threads, items));

  // Each piece fetches its own strips of both operands, so pieces are few and close to square.
  int64_t height = m, width = n;
  double least = std::numeric_limits<double>::infinity();
  for (int64_t across = 1; across <= most; ++across) {
    const int64_t w = ceil_div(n, across * unit) * unit;
    for (int64_t down = 1; down * across <= most; ++down) {
      const int64_t h = ceil_div(m, down * kTileRows) * kTileRows;
      const int64_t rounds = ceil_div(items * ceil_div(m, h) * ceil_div(n, w), threads);
      const double time = rounds * (static_cast<double>(h) * w + 24.0 * w + 12.0 * h);
      if (time < least) least = time, height = h, width = w;
    }
  }
  // Smaller pieces let the others make up for a thread that is slow, as one is that shares its
  // core. Columns are cut first: a thread's pieces then share their rows, and nothing is packed
  // twice.
  if (threads > 1) {
    height = ceil_div(height, ceil_div(height, 768) * kTileRows) * kTileRows;
    const int64_t wanted =
        std::min<double>(kPiecesPerThread * threads, items * work / kSmallestPiece);
    while (items * ceil_div(m, height) * ceil_div(n, width) < wanted) {
      if (width >= 128) {
        width = ceil_div(width, 2 * unit) * unit;
      } else if (height >= 16 * kTileRows) {
        height = ceil_div(height, 2 * kTileRows) * kTileRows;
      } else {
        break;
      }
    }
  }

  const int64_t across = ceil_div(n, width), each = ceil_div(m, height) * across;
  const int64_t grain = std::max(1.0, kProductGrain / (work + 1024));
  parallel_for(items * each, grain, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const int64_t i = task % each / across * height, j = task % across * width;
      compute({task / each, i, std::min(height, m - i), j, std::min(width, n - j)});
    }
  });
}

}  // namespace frazil::tensor::cpu
