// Every kernel against the DFT's definition. Small enough to run under compute-sanitizer.
#include <catch2/catch_template_test_macros.hpp>
#include <catch2/catch_test_macros.hpp>
#include <complex>
#include <cstdlib>
#include <random>

#include "cuda/transforms.h"
#include "frazil/cuda/check.h"
#include "frazil/handle.h"

using namespace frazil::fft;
using frazil::cuda::check;
using Line = std::vector<std::complex<double>>;

namespace {

void need_gpu() {
  int count = 0;
  if (cudaGetDeviceCount(&count) == cudaSuccess && count > 0) return;
  const char* required = std::getenv("FRAZIL_REQUIRE_GPU");
  if (required != nullptr && std::string(required) == "1") FAIL("no GPU");
  SKIP("no GPU");
}

template <typename T>
struct Buffer {
  std::vector<T> host;
  frazil::Handle<void*, cudaFree> device;

  explicit Buffer(size_t size) : host(size) {
    std::mt19937 random(size);
    for (T& value : host) value = std::uniform_real_distribution<T>(-1, 1)(random);
    void* pointer;
    check(cudaMalloc(&pointer, size * sizeof(T)), "cudaMalloc");
    device = frazil::Handle<void*, cudaFree>(pointer);
    check(cudaMemcpy(pointer, host.data(), size * sizeof(T), cudaMemcpyHostToDevice), "upload");
  }
  void fetch() {
    check(cudaMemcpy(host.data(), device.get(), host.size() * sizeof(T), cudaMemcpyDeviceToHost),
          "download");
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

Line dft(const Line& x, int sign) {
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
template <typename T>
void compare(const Pass& pass, const Symbol* symbol = nullptr) {
  const bool from_real = pass.kind == Kind::kRealToHalf, to_real = pass.kind == Kind::kHalfToReal;
  const int64_t n = pass.length, lines = pass.outer * pass.inner;
  Buffer<T> in(lines * pass.in.padded() * (from_real ? 1 : 2));
  Buffer<T> out(lines * pass.out.padded() * (to_real ? 1 : 2));
  const bool plane = symbol != nullptr && *symbol == Symbol::kReciprocal;
  const int words = symbol != nullptr && *symbol == Symbol::kComplex ? 2 : 1;
  Buffer<T> values((plane ? 1 : n) * pass.inner * words);
  const Multiplier multiplier{symbol ? *symbol : Symbol::kReal,
                              values.device.get(),
                              {1, plane ? 1 : n, 1, pass.inner},
                              pass.inner};
  cuda::run_pass<T>(pass, symbol ? &multiplier : nullptr, in.device.get(), out.device.get(), 0);
  out.fetch();

  Line x = in.line(pass, pass.in, from_real, pass.outer - 1, pass.inner - 1);
  x.resize(n);
  if (to_real) {
    for (int64_t k = n / 2 + 1; k < n; ++k) x[k] = std::conj(x[n - k]);
    for (int64_t k : {int64_t{0}, n / 2}) x[k] = pass.edge * x[k].real();
  }
  Line expected = dft(x, pass.sign);
  if (from_real) {
    expected.resize(n / 2 + 1);
    for (int64_t k : {int64_t{0}, n / 2}) expected[k] *= pass.edge;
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

}  // namespace

TEMPLATE_TEST_CASE("kernels compute the DFT", "[gpu]", float, double) {
  need_gpu();
  for (int64_t n : kKernelLengths) {
    // One sign with plain lines, the other packed for three devices from five.
    for (int sign : {-1, 1}) {
      const auto cut = [&](int64_t length, int64_t parts) {
        return sign < 0 ? Blocks{1, length} : Blocks{parts, block_length(length, parts)};
      };
      compare<TestType>({Kind::kComplex, sign, 3, n, 1, cut(n, 5), cut(n, 3), 0.5});
      compare<TestType>({Kind::kRealToHalf, sign, 3, 2 * n, 1, {1, 2 * n}, cut(n + 1, 3), 0.5, 2});
      compare<TestType>({Kind::kHalfToReal, sign, 3, 2 * n, 1, cut(n + 1, 5), {1, 2 * n}, 2, 0.5});
      const Pass strided{Kind::kComplex, sign, 2, n, 5, cut(n, 5), cut(n, 3), 0.25};
      compare<TestType>(strided);
      for (Symbol symbol : {Symbol::kReal, Symbol::kComplex, Symbol::kReciprocal}) {
        compare<TestType>(strided, &symbol);
      }
    }
  }
}

TEMPLATE_TEST_CASE("edge planes become their Hermitian part", "[gpu]", float, double) {
  need_gpu();
  const Precision precision = sizeof(TestType) == 4 ? Precision::kSingle : Precision::kDouble;
  Buffer<TestType> spectrum(2 * 3 * 4 * 3 * 2);
  const std::vector<TestType> before = spectrum.host;
  cuda::make_hermitian({precision, Kind::kHalfToReal, 1, 2, {3, 4, 4}, 1}, spectrum.device.get(),
                       0);
  spectrum.fetch();
  for (int at = 0; at < 2 * 3 * 4 * 3; ++at) {
    const int k = at % 3, j = at / 3 % 4, i = at / 12 % 3;
    const int mirror = at / 36 * 36 + (3 - i) % 3 * 12 + (4 - j) % 4 * 3 + k;
    const TestType re = before[2 * at], im = before[2 * at + 1];
    CHECK(spectrum.host[2 * at] == (k == 1 ? re : (re + before[2 * mirror]) / 2));
    CHECK(spectrum.host[2 * at + 1] == (k == 1 ? im : (im - before[2 * mirror + 1]) / 2));
  }
}
