// The DFT by its definition, against which both devices' passes are checked.
#pragma once

#include <catch2/catch_test_macros.hpp>
#include <complex>
#include <random>

#include "core/layout.h"
#include "core/pass.h"

namespace frazil::fft::oracle {

using Line = std::vector<std::complex<double>>;

template <typename T>
struct Buffer {
  std::vector<T> host;

  explicit Buffer(size_t size) : host(size) {
    std::mt19937 random(size);
    for (T& value : host) value = std::uniform_real_distribution<T>(-1, 1)(random);
  }
  Line line(const Pass& pass, Blocks blocks, bool real, int64_t outer, int64_t inner) const {
    Line result;
    for (int64_t i = 0; i < blocks.padded(); ++i) {
      const int64_t row = (i / blocks.length * pass.outer + outer) * blocks.length;
      const int64_t at = (row + i % blocks.length) * pass.inner + inner;
      result.emplace_back(host[real ? at : 2 * at], real ? 0 : host[2 * at + 1]);
    }
    return result;
  }
};

inline Line dft(const Line& x, int sign) {
  const size_t n = x.size();
  Line roots(n), y(n);
  for (size_t k = 0; k < n; ++k) roots[k] = std::polar(1.0, sign * 2 * M_PI * k / n);
  for (size_t k = 0; k < n; ++k) {
    for (size_t j = 0, at = 0; j < n; ++j, at = at + k < n ? at + k : at + k - n) {
      y[k] += x[j] * roots[at];
    }
  }
  return y;
}

// Checks the last line, which lies in a ragged tile, padding included.
template <typename T, typename Run>
void compare(Run run, const Pass& pass, const Symbol* symbol = nullptr) {
  const bool from_real = pass.kind == Kind::kRealToHalf, to_real = pass.kind == Kind::kHalfToReal;
  const int64_t n = pass.length, lines = pass.outer * pass.inner;
  Buffer<T> in(lines * pass.in.padded() * (from_real ? 1 : 2));
  Buffer<T> out(lines * pass.out.padded() * (to_real ? 1 : 2));
  const bool plane = symbol != nullptr && *symbol == Symbol::kReciprocal;
  const int words = symbol != nullptr && *symbol == Symbol::kComplex ? 2 : 1;
  Buffer<T> values((plane ? 1 : n) * pass.inner * words);
  const Multiplier multiplier{symbol ? *symbol : Symbol::kReal,
                              values.host.data(),
                              {1, plane ? 1 : n, 1, pass.inner},
                              pass.inner};
  run(pass, symbol ? &multiplier : nullptr, in.host, values.host, out.host);

  const Shape edges = n % 2 == 0 ? Shape{0, n / 2} : Shape{0};
  Line x = in.line(pass, pass.in, from_real, pass.outer - 1, pass.inner - 1);
  x.resize(n);
  if (to_real) {
    for (int64_t k = n / 2 + 1; k < n; ++k) x[k] = std::conj(x[n - k]);
    for (int64_t k : edges) x[k] = pass.edge * x[k].real();
  }
  Line expected = dft(x, pass.sign);
  if (from_real) {
    expected.resize(n / 2 + 1);
    for (int64_t k : edges) expected[k] *= pass.edge;
  }
  if (symbol != nullptr) {
    for (int64_t k = 0; k < n; ++k) {
      const T* value = &values.host[((plane ? 1 : k + 1) * pass.inner - 1) * words];
      const double mode = std::min(k, n - k);
      expected[k] *= plane ? 1 / (mode * mode + value[0])
                           : std::complex<double>(value[0], words == 2 ? value[1] : 0);
    }
    expected = dft(expected, -pass.sign);
  }
  expected.resize(pass.out.padded());
  const Line actual = out.line(pass, pass.out, to_real, pass.outer - 1, pass.inner - 1);
  double error = 0, size = 0;
  for (size_t k = 0; k < actual.size(); ++k) {
    error += std::norm(actual[k] - pass.scale * expected[k]);
    size += std::norm(pass.scale * expected[k]);
  }
  CAPTURE(n, pass.kind, pass.sign, pass.inner, pass.in.parts, pass.out.parts, words, plane);
  CHECK(std::sqrt(error / size) < (sizeof(T) == 4 ? 1e-6 : 1e-14));
}

// Every kind of pass: one sign with plain lines, the other packed for three devices from five.
template <typename T, typename Run>
void compare_all(Run run, int64_t n, int64_t real, int64_t inner) {
  for (int sign : {-1, 1}) {
    const auto cut = [&](int64_t length, int64_t parts) {
      return sign < 0 ? Blocks{1, length} : Blocks{parts, block_length(length, parts)};
    };
    const int64_t half = real / 2 + 1;
    compare<T>(run, {Kind::kComplex, sign, 3, n, 1, cut(n, 5), cut(n, 3), 0.5});
    compare<T>(run, {Kind::kRealToHalf, sign, 3, real, 1, {1, real}, cut(half, 3), 0.5, 2});
    compare<T>(run, {Kind::kHalfToReal, sign, 3, real, 1, cut(half, 5), {1, real}, 2, 0.5});
    const Pass strided{Kind::kComplex, sign, 2, n, inner, cut(n, 5), cut(n, 3), 0.25};
    compare<T>(run, strided);
    for (Symbol symbol : {Symbol::kReal, Symbol::kComplex, Symbol::kReciprocal}) {
      compare<T>(run, strided, &symbol);
    }
  }
}

}  // namespace frazil::fft::oracle
