// Max pooling of contiguous lines, as of channels-last images. Other layouts are left to Map.
#include "cpu/max_pooling.h"

#include "cpu/backend.h"
#include "cpu/pool.h"

namespace frazil::tensor::cpu {

bool CpuBackend::try_pool(const PoolingRegion& kernel) {
  if (kernel.output.dtype != DType::Float32 || kernel.output.size() == 0) return false;
  const Axes order = memory_order(kernel.output);
  Shape shape = permuted(kernel.output, order).shape;
  std::vector<Strides> strides;
  for (const View* view : {&kernel.source, &kernel.choices, &kernel.output})
    strides.push_back(permuted(*view, order).strides);
  collapse_axes(shape, strides);
  const int64_t length = shape.back();
  for (Strides& steps : strides) {
    if (steps.back() != 1 || length < kShortestPooledLine) return false;
    steps.insert(steps.begin(), 0);
  }
  shape.insert(shape.begin(), 1);

  const int down = shape.size() - 2;
  const int64_t taps = kernel.positions.size();
  const auto run = kernel.pass == PoolingRegion::Forward ? FRAZIL_SIMD_SELECT(choose_maxima)
                                                         : FRAZIL_SIMD_SELECT(sum_chosen);
  parallel_for(kernel.output.size() / length, grain_for(length), [&](int64_t begin, int64_t end) {
    for (int64_t count; begin < end; begin += count) {
      count = std::min(end - begin, shape[down] - begin % shape[down]);
      const auto at = [&](int i) { return offset_at(begin, shape, strides[i], down + 1); };
      run({kernel.source.data<float>() + at(0), kernel.choices.data<uint8_t>() + at(1),
           kernel.output.data<float>() + at(2), count, length, strides[0][down], strides[1][down],
           strides[2][down], taps, kernel.positions.data(), kernel.offsets.data(),
           kernel.choice_offsets.data()});
    }
  });
  return true;
}

}  // namespace frazil::tensor::cpu
