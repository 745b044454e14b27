// The CUDA kernels of one axis, at sizes small enough to run under compute-sanitizer.
#include <catch2/catch_template_test_macros.hpp>
#include <cstdlib>

#include "cuda/kernels.h"
#include "cuda/transforms.h"
#include "frazil/cuda/check.h"
#include "frazil/handle.h"
#include "oracle.h"

using namespace frazil::fft;
using frazil::cuda::check;
using Device = frazil::Handle<void*, cudaFree>;

namespace {

void need_gpu() {
  int count = 0;
  if (cudaGetDeviceCount(&count) == cudaSuccess && count > 0) return;
  const char* required = std::getenv("FRAZIL_REQUIRE_GPU");
  if (required != nullptr && std::string(required) == "1") FAIL("no GPU");
  SKIP("no GPU");
}

template <typename T>
Device upload(const std::vector<T>& host) {
  void* pointer;
  check(cudaMalloc(&pointer, host.size() * sizeof(T)), "cudaMalloc");
  check(cudaMemcpy(pointer, host.data(), host.size() * sizeof(T), cudaMemcpyDefault), "upload");
  return Device(pointer);
}

template <typename T>
void download(const Device& device, std::vector<T>& host) {
  check(cudaMemcpy(host.data(), device.get(), host.size() * sizeof(T), cudaMemcpyDefault),
        "download");
}

}  // namespace

TEMPLATE_TEST_CASE("CUDA kernels compute the DFT", "[gpu]", float, double) {
  need_gpu();
  const auto run = [](const Pass& pass, const Multiplier* given, auto& in, auto& values,
                      auto& out) {
    const Device from = upload(in), factors = upload(values), to = upload(out);
    const Multiplier multiplier = given ? *given : Multiplier{};
    const int64_t* shape = multiplier.shape;
    const auto kernels = cuda::Kernels::of(
        {sizeof(TestType) == 8, static_cast<int64_t>(pass.kind), pass.sign, pass.outer, pass.inner,
         pass.in.parts, pass.in.length, pass.out.parts, pass.out.length,
         given ? 1 + static_cast<int64_t>(multiplier.symbol) : 0, shape[0], shape[1], shape[2],
         shape[3], multiplier.pitch, pass.length, codegen::kFourier});
    const Device scratch = upload(std::vector<char>(kernels->program().scratch_bytes + 1));
    cuda::Kernels::run(kernels,
                       {from.get(), factors.get(), to.get(), scratch.get(), pass.scale, pass.edge},
                       0, kernels->program().launches.size(), nullptr);
    download(to, out);
  };
  for (int64_t n : {21, 2160}) oracle::compare_all<TestType>(run, n, 2 * n, 5);
}

TEMPLATE_TEST_CASE("edge planes become their Hermitian part", "[gpu]", float, double) {
  need_gpu();
  const Precision precision = sizeof(TestType) == 4 ? Precision::kSingle : Precision::kDouble;
  oracle::Buffer<TestType> spectrum(2 * 3 * 4 * 3 * 2);
  const Device device = upload(spectrum.host);
  const std::vector<TestType> before = spectrum.host;
  cuda::make_hermitian({precision, Kind::kHalfToReal, 1, 2, {3, 4, 4}, 1}, device.get(), 0);
  download(device, spectrum.host);
  for (int at = 0; at < 2 * 3 * 4 * 3; ++at) {
    const int k = at % 3, j = at / 3 % 4, i = at / 12 % 3;
    const int mirror = at / 36 * 36 + (3 - i) % 3 * 12 + (4 - j) % 4 * 3 + k;
    const TestType re = before[2 * at], im = before[2 * at + 1];
    CHECK(spectrum.host[2 * at] == (k == 1 ? re : (re + before[2 * mirror]) / 2));
    CHECK(spectrum.host[2 * at + 1] == (k == 1 ? im : (im - before[2 * mirror + 1]) / 2));
  }
}
