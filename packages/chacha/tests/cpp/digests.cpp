// Prints a digest of many draws, for cross.sh to compare among builds. It needs no test library,
// so it builds for any target.
#include <cinttypes>
#include <cmath>
#include <cstdio>
#include <vector>

#include "cpu/run.h"
#include "frazil/simd.h"

using namespace frazil::chacha;

namespace {

Param real(double x) { return {Type::float64, Extent::shared, nullptr, bit_cast<u64>(x)}; }
Param whole(u64 x) { return {Type::uint64, Extent::shared, nullptr, x}; }

void print(Job job) {
  std::vector<u32> keys(8 * job.rows), out(2 * job.rows * job.count, 0x3c003c00);
  for (u64 i = 0; i < keys.size(); ++i) keys[i] = 0x9e3779b9 * (i + 1);
  job.keys = keys.data(), job.key_per_row = true, job.values = job.out = out.data();
  cpu::run(job);
  std::printf("kind %d type %d rounds %d first %" PRIu64 " shape %" PRIu64 "x%" PRIu64 ": ",
              static_cast<int>(job.kind), static_cast<int>(job.type), job.rounds, job.first,
              job.rows, job.count);
  if (job.kind == Kind::normal) {  // Its last bits depend on whether multiply-adds are fused.
    double sum = 0;
    for (u64 i = 0; i < job.rows * job.count; ++i) sum += bit_cast<float>(out[i]) * std::cos(i);
    std::printf("%.2f\n", sum);
    return;
  }
  u64 digest = 0;
  for (u32 word : out) digest = (digest ^ word ^ digest >> 32) * 0x9e3779b97f4a7c15;
  std::printf("%016" PRIx64 "\n", digest);
}

void print_shapes(Kind kind, Type type, Param a = {}, Param b = {}) {
  Job job;
  job.kind = kind, job.type = type, job.params[0] = a, job.params[1] = b;
  for (int rounds : {8, 12, 20}) {
    job.rounds = rounds;
    for (u64 count : {1, 17, 1000, 200003}) {
      job.rows = count < 1000 ? 70 : 1, job.count = count;
      print(job);
    }
  }
}

}  // namespace

int main() {
  Job large;
  large.count = u64{1} << 30;
  std::printf("%s, %s\n", frazil::simd_name(frazil::active_simd()),
              cpu::Work(Plan(large)).threads(8) > 1 ? "threads" : "no threads");

  print_shapes(Kind::bits, Type::uint8);
  print_shapes(Kind::bits, Type::uint32);
  print_shapes(Kind::split, Type::uint32);
  print_shapes(Kind::uniform, Type::float32);
  print_shapes(Kind::uniform, Type::float16, real(-1), real(3));
  print_shapes(Kind::uniform, Type::float64, real(-1), real(2.2));
  print_shapes(Kind::normal, Type::float32);
  print_shapes(Kind::randint, Type::uint64, whole(0), whole((u64{1} << 63) + 1));
  print_shapes(Kind::bernoulli, Type::bool_, real(0.3));
  print_shapes(Kind::poisson, Type::int32, real(3.5));
  print_shapes(Kind::poisson, Type::int64, real(1e11));
  print_shapes(Kind::discrete_laplace, Type::int32, real(2.5));
  print_shapes(Kind::discrete_gaussian, Type::int64, real(1e10));
  print_shapes(Kind::add_gaussian_noise, Type::float32, real(0.1));
  for (u64 j = 1; j <= 33; ++j) {
    Job job;
    job.first = kBlockBytes * ((u64{1} << 32) - j), job.count = 40 * kBlockBytes;
    print(job);
  }
}
