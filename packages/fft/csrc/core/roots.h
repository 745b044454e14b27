// Complex numbers and roots of unity, for the host and for the kernels that NVRTC compiles.
#pragma once

#include <cstdint>

namespace frazil::fft {

template <typename T>
struct alignas(2 * sizeof(T)) Complex {
  T re, im;
};

// exp(-2 pi i k / n) for k >= 0. The angle is folded into the first octant in integers, which
// keeps the symmetries exact and the series short.
constexpr Complex<double> root_of_unity(int64_t k, int64_t n) {
  const int64_t eighths = 8 * (k % n);
  const int64_t octant = eighths / n;
  const int64_t rest = octant % 2 == 0 ? eighths % n : n - eighths % n;
  const double angle = 0.785398163397448309616 * rest / n;
  double cosine = 1, sine = 1;
  for (int order = 18; order > 0; order -= 2) {
    cosine = 1 - cosine * angle * angle / (order * (order - 1));
    sine = 1 - sine * angle * angle / (order * (order + 1));
  }
  sine *= angle;
  const bool steep = (octant + 1) % 4 >= 2;
  const double re = steep ? sine : cosine, im = steep ? cosine : sine;
  return {octant >= 2 && octant < 6 ? -re : re, octant < 4 ? -im : im};
}

}  // namespace frazil::fft
