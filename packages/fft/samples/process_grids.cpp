// Lists the ways to cut a cube over some devices: frazil-fft-sample [SIDE [DEVICES]].
#include <cstdio>
#include <cstdlib>

#include "core/layout.h"

int main(int argc, char** argv) {
  using namespace frazil::fft;
  const long side = argc > 1 ? std::atol(argv[1]) : 4096;
  const long devices = argc > 2 ? std::atol(argv[2]) : 256;
  if (side < 1 || side > 65536 || devices < 1 || devices > 1 << 20) {
    std::fprintf(stderr,
                 "expected SIDE from 1 to 65536 and DEVICES from 1 to 2^20, got %ld and %ld\n",
                 side, devices);
    return 2;
  }
  std::printf("One device's part in a single-precision real transform of %ld^3:\n", side);
  const Shape half{side, side, side / 2 + 1};
  for (const ProcessGrid& processes : process_grids(3, devices)) {
    const Shape block = pencil_block(half, processes, 0);
    double sent = 0;
    for (auto [peers, cells] : exchanges(half, processes))
      sent += 8.0 * cells / peers * (peers - 1);
    std::printf("%5ld x %-5ld holds %5ld x %5ld x %5ld modes and sends %8.1f MiB\n", processes[0],
                processes[1], block[0], block[1], block[2], sent / (1 << 20));
  }
}
