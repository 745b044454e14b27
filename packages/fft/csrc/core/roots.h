// Roots of unity at compile time, so that kernels need no table set up on the device.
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

// at[row][column] = exp(-2 pi i (row + 1) column / n).
template <typename T, int kRows, int kColumns, int kOrder>
struct Roots {
  Complex<T> at[kRows][kColumns];

  static constexpr Roots make() {
    Roots roots{};
    for (int row = 0; row < kRows; ++row) {
      for (int column = 0; column < kColumns; ++column) {
        const Complex<double> root = root_of_unity((row + 1) * column, kOrder);
        roots.at[row][column] = {static_cast<T>(root.re), static_cast<T>(root.im)};
      }
    }
    return roots;
  }
};

}  // namespace frazil::fft
