// The cache on disk that keeps compiled kernels and cuDNN plans between runs.
#pragma once

#include "frazil/disk_cache.h"

namespace frazil::tensor::cuda {

inline DiskCache& disk_cache() {
  static auto* cache = new DiskCache(DiskCache::of_package("tensor"));
  return *cache;
}

}  // namespace frazil::tensor::cuda
