// A pass on the CPU: gather a tile of lines into vectors, transform it, and scatter it.
#include "cpu/vector_fft.h"

namespace frazil::fft::cpu::FRAZIL_SIMD {
namespace {

int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }

// Calls visit(cell, offset, lane, run) for the first `cells` cells of lines [first, first + lines),
// where lanes [lane, lane + run) lie side by side in memory from `offset`.
template <int kLanes, typename Visit>
void walk(const Pass& pass, Blocks blocks, int64_t cells, int64_t first, int lines, Visit visit) {
  for (int lane = 0, run; lane < lines; lane += run) {
    const int64_t outer = (first + lane) / pass.inner, inner = (first + lane) % pass.inner;
    run = smaller(lines - lane, pass.inner - inner);
    for (int64_t part = 0, cell = 0; cell < cells; ++part) {
      int64_t offset = (part * pass.outer + outer) * blocks.length * pass.inner + inner;
      const int64_t end = smaller(cells, cell + blocks.length);
      // The common runs are constants, so that their loops vanish or become vector moves.
      if (run == kLanes) {
        for (; cell < end; ++cell, offset += pass.inner) visit(cell, offset, 0, kLanes);
      } else if (run == 1) {
        for (; cell < end; ++cell, offset += pass.inner) visit(cell, offset, lane, 1);
      } else {
        for (; cell < end; ++cell, offset += pass.inner) visit(cell, offset, lane, run);
      }
    }
  }
}

template <typename T>
struct Lines : Tile<T> {
  static constexpr int kLanes = Point<T>::kLanes;
  using Tile<T>::job;
  using Tile<T>::data;
  int64_t first;
  int lines;

  // kWords is 1 for real cells. Imaginary parts are multiplied by `flip`.
  template <int kWords>
  void load(Blocks blocks, int64_t cells, T flip) {
    for (int64_t k = 0; k < cells && (kWords == 1 || lines < kLanes); ++k) data[k] = Point<T>{};
    const T* const in = static_cast<const T*>(job.in);
    T* const tile = reinterpret_cast<T*>(data);
    walk<kLanes>(job.pass, blocks, cells, first, lines, [=](auto k, auto at, int lane, int run) {
      T* __restrict to = tile + 2 * kLanes * k + lane;
      const T* __restrict from = in + kWords * at;
#pragma GCC unroll 1
      for (int i = 0; i < run; ++i) {
        to[i] = from[kWords * i];
        if constexpr (kWords == 2) to[kLanes + i] = from[2 * i + 1] * flip;
      }
    });
  }

  // Writes `cells` cells, and zeros up to the end of the last block.
  template <int kWords>
  void store(Blocks blocks, int64_t cells, T scale, T flip) {
    T* const out = static_cast<T*>(job.out);
    const T* const tile = reinterpret_cast<T*>(data);
    const int64_t padded = blocks.parts * blocks.length;
    walk<kLanes>(job.pass, blocks, padded, first, lines, [=](auto k, auto at, int lane, int run) {
      T* __restrict to = out + kWords * at;
      if (k >= cells) return void(__builtin_memset(to, 0, kWords * run * sizeof(T)));
      const T* __restrict from = tile + 2 * kLanes * k + lane;
#pragma GCC unroll 1
      for (int i = 0; i < run; ++i) {
        to[kWords * i] = from[i] * scale;
        if constexpr (kWords == 2) to[2 * i + 1] = from[kLanes + i] * (scale * flip);
      }
    });
  }

  // Multiplies the modes, and conjugates them for the way back.
  void multiply(T flip) {
    const Multiplier& m = job.multiplier;
    const T* const values = static_cast<const T*>(m.values);
    const int64_t step = m.shape[1] == 1 ? 0 : m.shape[2] * m.shape[3], n = job.points;
    int64_t at[kLanes] = {};
    for (int lane = 0; lane < lines; ++lane) {
      const int64_t outer = (first + lane) / job.pass.inner,
                    inner = (first + lane) % job.pass.inner;
      at[lane] = (outer % m.shape[0] * m.shape[1] * m.shape[2] + inner / m.pitch % m.shape[2]) *
                     m.shape[3] +
                 smaller(inner % m.pitch, m.shape[3] - 1);
    }
    Point<T> value{};
    for (int64_t k = 0; k < n; ++k) {
      for (int lane = 0; lane < kLanes && (k == 0 || step > 0); ++lane) {
        const int64_t cell = at[lane] + k * step;
        value.re[lane] = values[m.symbol == Symbol::kComplex ? 2 * cell : cell];
        if (m.symbol == Symbol::kComplex) value.im[lane] = values[2 * cell + 1] * flip;
      }
      auto re = value.re;
      if (m.symbol == Symbol::kReciprocal) {
        const T mode = smaller(k, n - k);
        re += mode * mode;
        re = re == 0 ? re : 1 / re;
      }
      const Point<T> x = data[k];
      data[k] = {x.re * re - x.im * value.im, -(x.re * value.im + x.im * re)};
    }
  }

  void weigh_edges() {
    const int64_t n = job.pass.length;
    const typename Point<T>::Vector none{};
    data[0] = Point<T>{data[0].re * T(job.pass.edge), none};
    if (n % 2 == 0) data[n / 2] = Point<T>{data[n / 2].re * T(job.pass.edge), none};
  }

  // An even real line is read or written as half as many complex points.
  void run() {
    const Pass& pass = job.pass;
    const int64_t n = pass.length, half = n / 2 + 1;
    const T flip = -pass.sign, scale = pass.scale;
    if (pass.kind == Kind::kComplex) {
      load<2>(pass.in, n, flip);
      this->transform();
      if (job.multiplier.values == nullptr) return store<2>(pass.out, n, scale, flip);
      multiply(flip);
      this->transform();
      store<2>(pass.out, n, scale, -flip);
    } else if (pass.kind == Kind::kRealToHalf) {
      n % 2 == 0 ? load<2>({1, n / 2}, n / 2, 1) : load<1>(pass.in, n, 1);
      this->transform();
      if (n % 2 == 0) {
        data[n / 2] = data[0];
        this->untangle();
      }
      weigh_edges();
      store<2>(pass.out, half, n % 2 == 0 ? scale / 2 : scale, flip);
    } else {
      load<2>(pass.in, half, flip);
      weigh_edges();
      if (n % 2 == 0) this->untangle();
      for (int64_t k = half; k < job.points; ++k) data[k] = data[n - k].conj();
      this->transform();
      n % 2 == 0 ? store<2>({1, n / 2}, n / 2, scale, -1) : store<1>(pass.out, n, scale, 1);
    }
  }
};

template <typename T>
void run(const Job& job, int64_t first, int64_t last, Room* room) {
  Point<T>* const points = reinterpret_cast<Point<T>*>(room);
  for (; first < last; first += Point<T>::kLanes) {
    const int lines = smaller(last - first, Point<T>::kLanes);
    Lines<T>{{job, points, points + job.fft_points + 1}, first, lines}.run();
  }
}

}  // namespace

void run_lines(const Job& job, int64_t first, int64_t last, Room* room) {
  (job.precision == Precision::kSingle ? run<float> : run<double>)(job, first, last, room);
}

}  // namespace frazil::fft::cpu::FRAZIL_SIMD
