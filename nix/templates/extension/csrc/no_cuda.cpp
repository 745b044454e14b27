#include <stdexcept>

#include "softplus.h"

void softplus::on_gpu(const float*, float*, int64_t, void*) {
  throw std::runtime_error("it was built without CUDA");
}
