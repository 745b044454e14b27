// Attention of 16-bit floats, a 64 x 64 tile of scores at a time, after FlashAttention (Dao et al.
// 2022). A block of four warps owns 64 queries, and walks over the keys. The gradient takes two
// launches, so that it needs no atomics: one likewise, and one that owns keys and walks over the
// queries, with its scores transposed. Tiles that the mask hides are never loaded.
//
// Settings: those of tiles.cuh; kPass; Bias and kHasBias; kHasMarks, from bias_tiles.cuh; kOfBias,
// for the bias's gradient too; kDropout; kResident, the blocks that should fit
// a processor; and Heads, the loop over the heads of the queries.

enum { kForward, kQueryGradient, kKeyGradient };
enum { kNoDropout, kGivenBits, kSeeded };
// clang-format off
enum { kQuery, kKey, kValue, kBias, kMarks, kNoise, kOut, kLogsumexp, kDOut, kRowTerms,
       kDQuery, kDKey, kDValue, kDBias };
// clang-format on
enum { kShows = 1, kAdds = 2 };

struct Arguments {
  Operands operands;
  Heads heads;
  i64 row_stride[kOperands];
  i64 queries, keys, features, value_features, sharing_heads, causal;
  double scale, rate;
};

constexpr bool kOwnsKeys = kPass == kKeyGradient;
constexpr float kLog2e = 1.44269504f, kAbsorbingBias = -0x1p40f;

// What the queries' launch leaves for the keys'. A probability is 2 ** (score + offset) * weight.
// The weight makes up for the rounding of a large logsumexp.
struct alignas(16) RowTerms {
  float offset[kSide], mean[kSide], weight[kSide];
};

// Of each pair of tiles, the first holds queries or keys, and the second cotangents or values.
struct Shared {
  Tile walked[2][2];
  Tile owned[kPass == kForward ? 1 : 2];
  RowTerms terms[2];
};
extern __shared__ __align__(1024) unsigned char memory[];

inline int tiles_of(i64 length) { return (int(length) + kSide - 1) / kSide; }

// One tile of one head's scores, and its marks.
struct Place {
  const Arguments& p;
  int head, query, key, marks;
  Offsets at;

  Place(const Arguments& p, int head, int owned, int walked)
      : p(p),
        head(head),
        query((kOwnsKeys ? walked : owned) * kSide),
        key((kOwnsKeys ? owned : walked) * kSide),
        at(p.heads.find(I(head))) {
    const bool inside = query < int(p.queries) && key < int(p.keys);
    marks = !inside || (p.causal && key > query && !kOfBias) ? 0
            : kHasMarks ? row<unsigned char>(kMarks, query / kSide)[key / kSide]
                        : kShows | kHasBias * kAdds;
  }

  template <class T>
  T* row(int operand, int index) const {
    return p.operands.pointer<T>(operand, at) + index * I(p.row_stride[operand]);
  }

  // Where in the tile one of this thread's values lies.
  static int query_of(int tile, int i) {
    return kOwnsKeys ? column_of(tile) + i % 2 : row_of(i / 2);
  }
  static int key_of(int tile, int i) { return kOwnsKeys ? row_of(i / 2) : column_of(tile) + i % 2; }

  bool holds(int tile, int i) const {
    return query_of(tile, i) < int(p.queries) - query && key_of(tile, i) < int(p.keys) - key;
  }

  template <class T>
  T& entry(int operand, int tile, int i) const {
    return (row<T>(operand, query + query_of(tile, i)) + key)[key_of(tile, i)];
  }

  // Starts to load the queries' or the keys' side: as many of its pair of tiles as `to` has.
  template <int Count>
  void start_loads(bool keys, Tile (&to)[Count]) const {
    const int first = keys ? key : query, rows = int(keys ? p.keys : p.queries) - first;
#pragma unroll
    for (int n = 0; n < Count; ++n) {
      const int operand = keys ? kKey + n : n ? kDOut : kQuery;
      start_load(to[n], row<Element>(operand, first), p.row_stride[operand], rows,
                 n ? p.value_features : p.features);
    }
  }

  // Masks products, and returns the factor that makes base-2 logarithms of weights of them.
  float mask(Square& s) const {
    const float scale = p.scale;
    const bool adds = kHasBias && marks & kAdds;
    if (adds) {
      Square bias;
      each_place([&](int tile, int i) {
        bias.at[tile][i] = holds(tile, i) ? widen(entry<Bias>(kBias, tile, i)) : 0;
      });
      each_place(
          [&](int tile, int i) { s.at[tile][i] = fmaf(s.at[tile][i], scale, bias.at[tile][i]); });
    }
    const int lead = p.causal ? query - key : kSide, keys = int(p.keys) - key;
    if (lead < kSide || (!kOwnsKeys && keys < kSide)) {
      each_place([&](int tile, int i) {
        if (key_of(tile, i) > min(query_of(tile, i) + lead, keys - 1)) {
          s.at[tile][i] = least<float>();
        }
      });
    }
    return adds ? kLog2e : scale * kLog2e;
  }

  // One of this thread's two rows of a result.
  void store(int operand, int columns, const Square (&sums)[kPanels], int half,
             float factor) const {
    const int index = (kOwnsKeys ? key : query) + row_of(half);
    if (index >= int(kOwnsKeys ? p.keys : p.queries)) return;
#pragma unroll
    for (int n = 0; n < kPanels; ++n) {
      store_row(row<Element>(operand, index) + n * kSide, columns - n * kSide, sums[n], half,
                factor);
    }
  }
};

// Which of this thread's weights in a tile are kept.
class Dropout {
 public:
  explicit Dropout(const Place& place) : threshold_(unsigned(float(place.p.rate) * 0x1p32f)) {
    if constexpr (kDropout == kGivenBits) {
      each_place([&](int tile, int i) {
        const int query = min(place.query + place.query_of(tile, i), int(place.p.queries) - 1);
        words_[word_of(tile, i)] =
            place.row<unsigned>(kNoise, query)[place.key / 32 + part_of(tile)];
      });
    } else if constexpr (kDropout == kSeeded) {
      draw(place);
    }
  }

  // What a kept weight is multiplied by.
  static float gain(const Arguments& p) { return kDropout == kSeeded ? 1 / float(1 - p.rate) : 1; }

  float apply(int tile, int i, float x) const {
    if constexpr (kDropout == kGivenBits) {
      return words_[word_of(tile, i)] >> Place::key_of(tile, i) % 32 & 1 ? x : 0;
    } else if constexpr (kDropout == kSeeded) {
      return words_[2 * tile + i / 2] << (i % 2 ? 0 : 16) >= threshold_ ? x : 0;
    }
    return x;
  }

 private:
  static int part_of(int tile) { return kOwnsKeys ? threadIdx.x / 64 : tile / 4; }
  static int word_of(int tile, int i) {
    return kOwnsKeys ? 2 * tile + i % 2 : tile / 4 * 2 + i / 2;
  }

  // For each 16 x 16 scores, each lane takes one block of Philox, and 16 bits of it for each score.
  // Those are the same in all passes if the keys' pass transposes them. Seven rounds are the
  // fewest that pass BigCrush.
  void draw(const Place& place) {
    const u64 seed = *place.row<u64>(kNoise, 0);
    const int warp = threadIdx.x / 32;
#pragma unroll
    for (int n = 0; n < kSide / 16; ++n) {
      const unsigned query = place.query / 16 + (kOwnsKeys ? n : warp);
      const unsigned key = place.key / 16 + (kOwnsKeys ? warp : n);
      unsigned block[4];
      philox_block<7>(seed, u64(place.head) << 32 | threadIdx.x % 32, u64(query) << 32 | key,
                      block);
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        const unsigned word = block[kOwnsKeys ? j % 2 * 2 + j / 2 : j];
        words_[4 * n + j] = kOwnsKeys ? transposed(word) : word;
      }
    }
    threshold_ &= 0xffff0000;
  }

  unsigned words_[kSide / 4], threshold_;
};

// A block's way over the tiles that the mask does not hide.
class Walk {
 public:
  Walk(const Arguments& p, Shared& shared) : p_(p), shared_(shared) {
    const int blocks = tiles_of(kOwnsKeys ? p.keys : p.queries), block = blockIdx.x % blocks;
    heads_ = kOwnsKeys ? p.sharing_heads : 1;
    first_head_ = blockIdx.x / blocks * heads_;
    // Under a causal mask, the blocks with the most work start first.
    owned_ = kOwnsKeys ? block : blocks - 1 - block;
    end_ = tiles_of(kOwnsKeys ? p.queries : p.keys);
    begin_ = p.causal && kOwnsKeys && !kOfBias ? owned_ : 0;
    if (p.causal && !kOwnsKeys) end_ = min(end_, owned_ + 1);
    await_earlier_kernels();
    start().start_loads(kOwnsKeys, shared.owned);
  }

  Place start() const { return Place(p_, first_head_, owned_, 0); }

  // Calls work(place, owned tiles, walked tiles, terms), while the next tiles are loaded.
  template <class Work>
  void run(Work work) {
    int head = first_head_, tile = begin_;
    bool more = fetch(head, tile, 0);
    for (int stage = 0; more; stage ^= 1) {
      const Place place(p_, head, owned_, tile);
      finish_copies();
      more = fetch(head, ++tile, stage ^ 1);
      work(place, shared_.owned, shared_.walked[stage], shared_.terms[stage]);
    }
    finish_copies();
  }

 private:
  // The first tile from `tile` on that is needed. Each lane asks about another.
  int first_needed(int head, int tile) const {
    for (; kHasMarks && tile < end_; tile += 32) {
      const int marks = Place(p_, head, owned_, tile + threadIdx.x % 32).marks;
      if (const unsigned lanes = __ballot_sync(~0u, marks & kShows)) return tile + __ffs(lanes) - 1;
    }
    return tile;
  }

  // Moves on to a tile that is needed, if there is one, and starts to load it.
  bool fetch(int& head, int& tile, int stage) {
    while ((tile = first_needed(head, tile)) >= end_) {
      if (!kOwnsKeys || ++head == first_head_ + heads_) return false;
      tile = begin_;
    }
    const Place place(p_, head, owned_, tile);
    place.start_loads(!kOwnsKeys, shared_.walked[stage]);
    if (kOwnsKeys && threadIdx.x < sizeof(RowTerms) / 16) {
      start_copy(shared_.terms[stage].offset + 4 * threadIdx.x,
                 place.row<float>(kRowTerms, tile) + 4 * threadIdx.x);
    }
    return true;
  }

  const Arguments& p_;
  Shared& shared_;
  int first_head_, heads_, owned_, begin_, end_;
};

inline float reciprocal(float total) { return total == 0 ? 0 : 1 / total; }

inline void forward(const Arguments& p, Walk& walk) {
  Square sums[kPanels] = {};
  float peak[2] = {least<float>(), least<float>()}, total[2] = {};
  walk.run([&](const Place& place, const Tile* owned, const Tile* walked, const RowTerms&) {
    Square s;
    start_dots(s, owned[0], walked[0]);
    const Dropout dropout(place);
    finish(s);
    float factor = place.mask(s);
    float high[2] = {least<float>(), least<float>()}, level[2], fade[2];
    each_place([&](int tile, int i) { high[i / 2] = fmaxf(high[i / 2], s.at[tile][i]); });
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float higher = fmaxf(peak[half], row_max(high[half]) * factor);
      level[half] = higher == least<float>() ? 0 : higher;
      fade[half] = power_of_two(peak[half] - level[half]);
      peak[half] = higher, total[half] *= fade[half];
    }
    // A huge score must be rounded as its peak was, or the two would not cancel.
    if (fmaxf(fabsf(level[0]), fabsf(level[1])) > 0x1p16f) {
      each_place([&](int tile, int i) { s.at[tile][i] *= factor; });
      factor = 1;
    }
#pragma unroll
    for (Square& sum : sums) each_place([&](int tile, int i) { sum.at[tile][i] *= fade[i / 2]; });
    const Factor weights([&](int tile, int i) {
      const float weight = power_of_two(fmaf(s.at[tile][i], factor, -level[i / 2]));
      total[i / 2] += weight;
      return dropout.apply(tile, i, weight);
    });
    start_sums(sums, weights, walked[1]);
    finish(sums);
  });
  const Place own = walk.start();
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float all = row_sum(total[half]);
    own.store(kOut, p.value_features, sums, half, Dropout::gain(p) * reciprocal(all));
    const int query = own.query + row_of(half);
    if (query < int(p.queries) && threadIdx.x % 4 == 0) {
      *own.row<float>(kLogsumexp, query) = (peak[half] + __log2f(all)) / kLog2e;
    }
  }
}

// The mean of the cotangents of a query's probabilities, which is its output times its cotangent.
inline float mean_cotangent(const Place& own, int query) {
  using Piece = Lanes<Element, 8>;
  float sum = 0;
#pragma unroll
  for (int step = 0; step < kFeatures; step += 32) {
    const int column = step + threadIdx.x % 4 * 8;
    if (query >= int(own.p.queries) || column >= int(own.p.value_features)) continue;
    const Piece a = *reinterpret_cast<const Piece*>(own.row<Element>(kOut, query) + column);
    const Piece b = *reinterpret_cast<const Piece*>(own.row<Element>(kDOut, query) + column);
#pragma unroll
    for (int i = 0; i < 8; ++i) sum = fmaf(widen(a[i]), widen(b[i]), sum);
  }
  return row_sum(sum);
}

// The logsumexp of a row that its bias absorbs has lost the number of its keys (see
// attention_bias.h). Each then comes out as one, and `weight` makes up for that.
inline float offset_of(const Place& own, int query) {
  if (query >= int(own.p.queries)) return least<float>();
  const float logsumexp = *own.row<float>(kLogsumexp, query);
  if (logsumexp == least<float>()) return logsumexp;
  return -kLog2e * (kHasBias && logsumexp < kAbsorbingBias / 2 ? kAbsorbingBias : logsumexp);
}

inline void query_gradient(const Arguments& p, Walk& walk) {
  const Place own = walk.start();
  const float gain = Dropout::gain(p);
  float offset[2], mean[2], total[2] = {};
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    offset[half] = offset_of(own, own.query + row_of(half));
    mean[half] = mean_cotangent(own, own.query + row_of(half));
  }
  Square sums[kPanels] = {};
  walk.run([&](const Place& place, const Tile* owned, const Tile* walked, const RowTerms&) {
    Square s, d;
    start_dots(s, owned[0], walked[0]);
    start_dots(d, owned[1], walked[1]);
    const Dropout dropout(place);
    finish(s), finish(d);
    const float factor = place.mask(s);
    const Factor d_scores([&](int tile, int i) {
      const float weight = power_of_two(fmaf(s.at[tile][i], factor, offset[i / 2]));
      total[i / 2] += weight;
      return weight * fmaf(dropout.apply(tile, i, d.at[tile][i]), gain, -mean[i / 2]);
    });
    start_sums(sums, d_scores, walked[0]);
    finish(sums);
  });
  RowTerms& terms = *reinterpret_cast<RowTerms*>(own.row<float>(kRowTerms, own.query / kSide));
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float weight = reciprocal(row_sum(total[half]));
    own.store(kDQuery, p.features, sums, half, float(p.scale) * weight);
    if (threadIdx.x % 4 != 0) continue;
    const int row = row_of(half);
    terms.offset[row] = offset[half], terms.mean[row] = mean[half], terms.weight[row] = weight;
  }
}

inline void key_gradient(const Arguments& p, Walk& walk) {
  const float gain = Dropout::gain(p);
  Square d_keys[kPanels] = {}, d_values[kPanels] = {};
  walk.run([&](const Place& place, const Tile* owned, const Tile* walked, const RowTerms& terms) {
    Square s, d;
    start_dots(s, owned[0], walked[0]);
    start_dots(d, owned[1], walked[1]);
    const Dropout dropout(place);
    finish(s), finish(d);
    const float factor = place.mask(s);
    each_place([&](int tile, int i) {
      const int query = place.query_of(tile, i);
      const float weight =
          power_of_two(fmaf(s.at[tile][i], factor, terms.offset[query])) * terms.weight[query];
      s.at[tile][i] = dropout.apply(tile, i, weight);
      d.at[tile][i] =
          weight * fmaf(dropout.apply(tile, i, d.at[tile][i]), gain, -terms.mean[query]);
    });
    if constexpr (kOfBias) {
      each_place([&](int tile, int i) {
        if (place.holds(tile, i)) place.entry<float>(kDBias, tile, i) = d.at[tile][i];
      });
    }
    const Factor weights([&](int tile, int i) { return s.at[tile][i]; });
    const Factor d_scores([&](int tile, int i) { return d.at[tile][i]; });
    start_sums(d_values, weights, walked[1]);
    start_sums(d_keys, d_scores, walked[0]);
    finish(d_values), finish(d_keys);
  });
  const Place own = walk.start();
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    own.store(kDKey, p.features, d_keys, half, p.scale);
    own.store(kDValue, p.value_features, d_values, half, gain);
  }
}

extern "C" __global__ void __launch_bounds__(kBlock, kResident)
    tiled_attention(const __grid_constant__ Arguments p) {
#if __CUDA_ARCH__ >= 800
  Walk walk(p, *reinterpret_cast<Shared*>(memory));
  if constexpr (kPass == kForward) forward(p, walk);
  if constexpr (kPass == kQueryGradient) query_gradient(p, walk);
  if constexpr (kPass == kKeyGradient) key_gradient(p, walk);
#endif
}
