// The C++ core without Python: prints the start of a ChaCha20 stream and some discrete Gaussian
// noise. With "stream" or "children" as its argument it writes bytes for ever, for a test battery:
//
//   frazil-chacha-sample children | dieharder -g 200 -a
#include <cstdio>
#include <string>
#include <vector>

#include "cpu/run.h"
#include "frazil/simd.h"

using namespace frazil::chacha;

namespace {

// Every job here has the all-zero key. Real work takes 32 bytes from the operating system.
template <class T>
std::vector<T> draw(Job job, Type type) {
  std::vector<T> values(job.rows * job.count);
  job.type = type, job.out = values.data();
  cpu::run(job);
  return values;
}

// Takes one word from each of `streams` children in turn, or with 1 stream, the key's own words.
int pour(u64 streams) {
  Job split;
  split.kind = Kind::split, split.count = 8 * streams;
  const std::vector<u32> children = draw<u32>(split, Type::uint32);
  Job job;
  job.rows = streams, job.count = 32768 / streams;
  if (streams > 1) job.keys = children.data(), job.key_per_row = true;
  std::vector<u32> mixed(job.rows * job.count);
  do {
    const std::vector<u32> words = draw<u32>(job, Type::uint32);
    for (u64 row = 0; row < job.rows; ++row) {
      for (u64 i = 0; i < job.count; ++i) mixed[i * job.rows + row] = words[row * job.count + i];
    }
    job.first += job.count;
  } while (std::fwrite(mixed.data(), sizeof(u32), mixed.size(), stdout) == mixed.size());
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc > 1) {
    const std::string mode = argv[1];
    if (mode == "stream" || mode == "children") return pour(mode == "stream" ? 1 : 64);
    std::fprintf(stderr, "unknown mode '%s'; give none, stream or children\n", argv[1]);
    return 2;
  }
  Job job;
  job.count = 16;
  std::printf("back end: %s\nstream:  ", frazil::simd_name(frazil::active_simd()));
  for (u8 byte : draw<u8>(job, Type::uint8)) std::printf(" %02x", byte);

  job.kind = Kind::discrete_gaussian;
  job.params[0].type = Type::float64, job.params[0].value = bit_cast<u64>(10.0);
  std::printf("\nnoise:   ");
  for (i32 value : draw<i32>(job, Type::int32)) std::printf(" %d", value);
  std::printf("\n");
}
