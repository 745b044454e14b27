#include <math.h>

#include <algorithm>

#include "kernel.cuh"
#include "softplus.h"

void softplus::on_cpu(const float* x, float* y, int64_t n) {
  std::transform(x, x + n, y, softplus_of);
}
