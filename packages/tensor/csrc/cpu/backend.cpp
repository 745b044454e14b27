// The CPU back end's memory transfers, and the staging copies that its kernels share.
#include "cpu/backend.h"

#include <cstring>

#include "cpu/lapack.h"
#include "cpu/memory.h"
#include "cpu/pool.h"

namespace frazil::tensor::cpu {

const Capabilities& capabilities() {
  static const Capabilities all = [] {
    Capabilities cpu;
    cpu.name = "cpu";
    cpu.is_host = true;
    cpu.arithmetic_cost = 5;
    cpu.small_write_cost = 256 << 10;
    cpu.has_fast_wide_sums = true;
    cpu.max_quantized_rows = INT64_MAX;
    cpu.needs_wide_eigh = !linalg::has_sound_ssyevd();
    return cpu;
  }();
  return all;
}

Backend& backend() {
  static Backend& instance = *new CpuBackend;
  return instance;
}

std::shared_ptr<Buffer> CpuBackend::allocate_bytes(size_t bytes) { return cpu::allocate(bytes); }

void CpuBackend::upload(void* device, const void* host, size_t bytes) {
  parallel_for(bytes, 1 << 20, [&](int64_t begin, int64_t end) {
    std::memcpy(static_cast<char*>(device) + begin, static_cast<const char*>(host) + begin,
                end - begin);
  });
}

void CpuBackend::download(void* host, const void* device, size_t bytes) {
  upload(host, device, bytes);
}

void CpuBackend::factor(const linalg::Factoring& work) { linalg::run_lapack(work); }
void CpuBackend::substitute(const linalg::Substitution& work) { linalg::run_lapack(work); }

View dense_as(const View& view, DType dtype, const Axes& order) {
  if (view.dtype == dtype && is_dense(view, order)) return view;
  View result = backend().empty(view.shape, dtype, order);
  backend().copy(view, result);
  return result;
}

View staging_for(const View& output, DType dtype) {
  return output.dtype == dtype && is_dense(output) ? output : backend().empty(output.shape, dtype);
}

void deliver(const View& staged, const View& output) {
  if (staged.buffer != output.buffer) backend().copy(staged, output);
}

int64_t offset_at(int64_t position, const Shape& shape, const Strides& strides, int rank) {
  int64_t offset = 0;
  for (int axis = rank - 1; position > 0; position /= shape[axis--]) {
    offset += position % shape[axis] * strides[axis];
  }
  return offset;
}

}  // namespace frazil::tensor::cpu
