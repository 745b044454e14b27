// Attention in float32, a tile of queries at a time: the scores stay in the cache, and those that
// `causal` hides are mostly never computed. The gradient computes them again.
#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "cpu/loops.h"
#include "cpu/matrices.h"
#include "cpu/memory.h"
#include "cpu/panels.h"
#include "cpu/pool.h"

namespace frazil::tensor::cpu {
namespace {

constexpr int64_t kQueries = 64;
constexpr float kMasked = -std::numeric_limits<float>::infinity();
// A logsumexp beyond this is too coarse to recover the probabilities from.
constexpr float kLargestUsable = 64;
constexpr DType kFloat32 = DType::Float32;

class Scores {
 public:
  explicit Scores(const Attention& a)
      : q(as_matrices(a.q, kFloat32)),
        k(as_matrices(a.k, kFloat32)),
        v(as_matrices(a.v, kFloat32)),
        heads(q.shape[0] * q.shape[1]),
        sharing(q.shape[1] / k.shape[1]),
        queries(q.shape[2]),
        keys(k.shape[2]),
        depth(q.shape[3]),
        width(v.shape[3]),
        scale(a.scale),
        causal_(a.causal) {
    if (!a.bias.buffer) return;
    bias_ = as_matrices(a.bias, kFloat32);
    for (int axis : {0, 1}) {
      if (bias_.shape[axis] == 1) bias_.strides[axis] = 0;
      bias_.shape[axis] = q.shape[axis];
    }
  }

  // How many keys the queries before `end` can see.
  int64_t visible(int64_t end) const { return causal_ ? std::min(end, keys) : keys; }

  // Fills `tile`, of `count` rows by visible(first + count), with weights exp(score - shift).
  // shift(query, scores, n) sees each row first; kMasked from it gives a row of zeros.
  template <class Shift>
  void weights(int64_t head, int64_t first, int64_t count, float* tile, float* line,
               const Shift& shift) const {
    const int64_t pitch = visible(first + count);
    const float factor = scale;
    product(count, pitch, depth, matrix_at<float>(q, head).from(first, 0),
            matrix_at<float>(k, head / sharing).transpose(), tile, pitch, false);
    for (int64_t i = first; i < first + count; ++i, tile += pitch) {
      int64_t n = visible(i + 1);
      for (int64_t j = 0; j < n; ++j) line[j] = tile[j] * factor;
      if (bias_.buffer) {
        const Matrix<float> bias = matrix_at<float>(bias_, head).from(i, 0);
        const int64_t step = bias.transposed ? bias.pitch : 1;
        for (int64_t j = 0; j < n; ++j) line[j] += bias.data[j * step];
      }
      const float top = shift(i, line, n);
      if (top == kMasked) n = 0;
      for (int64_t j = 0; j < n; ++j) line[j] -= top;
      exp_(tile, line, nullptr, nullptr, n);
      std::fill(tile + n, tile + pitch, 0.0f);
    }
  }

  const View q, k, v;
  const int64_t heads, sharing, queries, keys, depth, width;
  const float scale;

 private:
  bool causal_;
  View bias_;
  Loop exp_ = op_loop(Op::Exp, kFloat32);
};

void attend(const Scores& s, float* out, float* logsumexp) {
  const Fold max = fold_loop(Reduction::Max, kFloat32, false);
  const Fold sum = fold_loop(Reduction::Sum, kFloat32, false);
  const int64_t tiles = ceil_div(s.queries, kQueries), rows = std::min(kQueries, s.queries);
  const BlasScope scope;
  parallel_for(s.heads * tiles, grain_for(8 * rows * s.keys), [&](int64_t begin, int64_t end) {
    const Scratch<float> scratch((rows + 1) * s.keys);
    float *line = scratch.data(), *tile = line + s.keys;
    for (int64_t task = begin; task < end; ++task) {
      const int64_t head = task / tiles, first = task % tiles * kQueries;
      const int64_t count = std::min(kQueries, s.queries - first), n = s.visible(first + count);
      float* tops = logsumexp + head * s.queries;
      s.weights(head, first, count, tile, line, [&](int64_t i, const float* scores, int64_t seen) {
        max({scores, 1, seen, tops + i, nullptr, 0, true});
        return tops[i];
      });
      double totals[kQueries];
      sum({tile, count, n, totals, nullptr, 0, true});
      float* y = out + (head * s.queries + first) * s.width;
      product<float>(count, s.width, n, {tile, n}, matrix_at<float>(s.v, head / s.sharing), y,
                     s.width, false);
      for (int64_t i = 0; i < count; ++i, y += s.width) {
        const float factor = totals[i] == 0 ? 0 : 1 / totals[i];
        for (int64_t j = 0; j < s.width; ++j) y[j] *= factor;
        tops[first + i] += std::log(totals[i]);
      }
    }
  });
}

// Leaves out the last keys if the bias hides them from every query, as it does the part of a
// key-value cache that is yet to be filled.
Attention without_hidden_keys(Attention a) {
  if (!a.bias.buffer || a.bias.dtype != kFloat32) return a;
  Shape rows = a.bias.shape;
  for (int axis : {0, 1, 2}) {
    if (a.bias.strides[axis] == 0) rows[axis] = 1;
  }
  const int64_t keys = rows[3], step = a.bias.strides[3];
  int64_t seen = std::min<int64_t>(keys, 1);
  for (int64_t i = rows[0] * rows[1] * rows[2]; i-- > 0 && seen < keys;) {
    const float* row = a.bias.data<float>() + offset_at(i, rows, a.bias.strides, 3);
    int64_t end = keys;
    while (end > seen && row[(end - 1) * step] == kMasked) --end;
    seen = end;
  }
  a.k.shape[2] = a.v.shape[2] = a.bias.shape[3] = seen;
  return a;
}

struct Gradients {
  View d_out;
  const float *out, *logsumexp;
  float *d_q, *d_k, *d_v;
};

// As Scores::weights, and each row that is not masked whole sums to one.
void probabilities(const Scores& s, int64_t head, int64_t first, int64_t count,
                   const float* logsumexp, float* tile, float* line) {
  const auto is_coarse = [&](int64_t i) {
    return std::abs(logsumexp[i]) > kLargestUsable && logsumexp[i] != kMasked;
  };
  s.weights(head, first, count, tile, line, [&](int64_t i, const float* scores, int64_t seen) {
    return is_coarse(i) ? *std::max_element(scores, scores + seen) : logsumexp[i];
  });
  const int64_t n = s.visible(first + count);
  for (int64_t i = first; i < first + count; ++i, tile += n) {
    if (!is_coarse(i)) continue;
    const float factor = 1 / std::accumulate(tile, tile + n, 0.0);
    for (int64_t j = 0; j < n; ++j) tile[j] *= factor;
  }
}

// A task takes a key head with all the query heads that read it, so no two tasks share a sum.
void differentiate(const Scores& s, const Gradients& g) {
  const int64_t rows = std::min(kQueries, s.queries);
  const BlasScope scope;
  parallel_for(s.heads / s.sharing, 1, [&](int64_t group, int64_t) {
    const Scratch<float> scratch((2 * rows + 1) * s.keys);
    float *line = scratch.data(), *p = line + s.keys, *d = p + rows * s.keys;
    float *d_k = g.d_k + group * s.keys * s.depth, *d_v = g.d_v + group * s.keys * s.width;
    std::fill_n(d_k, s.keys * s.depth, 0.0f);
    std::fill_n(d_v, s.keys * s.width, 0.0f);
    for (int64_t head = group * s.sharing; head < (group + 1) * s.sharing; ++head) {
      for (int64_t first = 0; first < s.queries; first += kQueries) {
        const int64_t count = std::min(kQueries, s.queries - first), n = s.visible(first + count);
        const int64_t row = head * s.queries + first;
        const Matrix<float> d_out = matrix_at<float>(g.d_out, head).from(first, 0);
        probabilities(s, head, first, count, g.logsumexp + head * s.queries, p, line);
        product<float>(n, s.width, count, {p, n, true}, d_out, d_v, s.width, true);
        product(count, n, s.width, d_out, matrix_at<float>(s.v, group).transpose(), d, n, false);
        for (int64_t i = 0; i < count; ++i) {
          float mean = 0;
          for (int64_t j = 0; j < s.width; ++j) {
            mean += *d_out.from(i, j).data * g.out[(row + i) * s.width + j];
          }
          const float scale = s.scale;
          for (int64_t j = i * n; j < (i + 1) * n; ++j) d[j] = p[j] * (d[j] - mean) * scale;
        }
        product<float>(count, s.depth, n, {d, n}, matrix_at<float>(s.k, group),
                       g.d_q + row * s.depth, s.depth, false);
        product<float>(n, s.depth, count, {d, n, true}, matrix_at<float>(s.q, head).from(first, 0),
                       d_k, s.depth, true);
      }
    }
  });
}

}  // namespace

bool CpuBackend::try_run(Attention& kernel) {
  if (compute_type(kernel.q.dtype) != kFloat32 || kernel.has_dropout()) return false;
  allocate(kernel.out);
  allocate(kernel.logsumexp);
  const View out = staging_for(kernel.out, kFloat32);
  attend(Scores(without_hidden_keys(kernel)), out.data<float>(), kernel.logsumexp.data<float>());
  deliver(out, kernel.out);
  return true;
}

bool CpuBackend::try_run(AttentionGradient& kernel) {
  if (compute_type(kernel.d_out.dtype) != kFloat32 || kernel.forward.has_dropout()) return false;
  if (kernel.d_bias.rank() != 0) return false;
  const auto stage = [&](View& view) {
    allocate(view);
    return staging_for(view, kFloat32);
  };
  const View d_q = stage(kernel.d_q), d_k = stage(kernel.d_k), d_v = stage(kernel.d_v);
  const View out = dense_as(kernel.forward.out, kFloat32);
  const View logsumexp = dense_as(kernel.forward.logsumexp, kFloat32);
  differentiate(Scores(kernel.forward),
                {as_matrices(kernel.d_out, kFloat32), out.data<float>(), logsumexp.data<float>(),
                 d_q.data<float>(), d_k.data<float>(), d_v.data<float>()});
  deliver(d_q, kernel.d_q);
  deliver(d_k, kernel.d_k);
  deliver(d_v, kernel.d_v);
  return true;
}

}  // namespace frazil::tensor::cpu
