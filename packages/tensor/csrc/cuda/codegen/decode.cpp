// Launches device/decode.cuh. cuDNN would build a plan for each new number of keys.
#include <algorithm>
#include <cstring>

#include "cuda/runtime/dispatcher.h"

namespace frazil::tensor::cuda {
namespace {

#include "device_text.inc"

constexpr int kVectorBytes = 16, kKeysAThread = 4, kMostHeads = 4;

void align_rows(Backend& backend, View& view) {
  bool usable = address_of(view) % kVectorBytes == 0 && view.strides[3] == 1;
  for (int axis = 0; axis < 3; ++axis) {
    usable &= view.shape[axis] == 1 || view.strides[axis] * size_of(view.dtype) % kVectorBytes == 0;
  }
  if (!usable) view = aligned_dense(backend, view, {});
}

void add_strided(Command& command, const View& view, int row_axis) {
  command.add(view, false);
  for (int axis : {0, 1, row_axis}) {
    const bool moves = view.buffer && view.shape[axis] > 1;
    command.words.push_back(moves ? view.strides[axis] * size_of(view.dtype) : 0);
  }
}

// decode.cuh's kFormat, or 0 for a dtype that it cannot read.
char format_of(DType dtype) {
  if (dtype == DType::Float32) return 'f';
  if (dtype == DType::Float16) return 'h';
  return dtype == DType::BFloat16 ? 'b' : 0;
}

std::string decode_source(DType dtype, bool wide_bias, int64_t width, int64_t heads, bool merges) {
  const int64_t team = next_power_of_two(width * size_of(dtype) / kVectorBytes);
  return std::string("constexpr char kFormat = '") + format_of(dtype) +
         "';\nconstexpr int kWideBias = " + std::to_string(wide_bias) +
         ", kWidth = " + std::to_string(width) + ", kTeam = " + std::to_string(team) +
         ", kHeads = " + std::to_string(heads) + ", kMerges = " + std::to_string(merges) + ";\n" +
         text_of_decode;
}

}  // namespace

bool Dispatcher::try_decode(Attention& kernel) {
  View q = kernel.q, k = kernel.k, v = kernel.v;
  const int64_t heads = q.shape[0] * q.shape[1], width = q.shape[3],
                bytes = width * size_of(q.dtype);
  if (q.shape[2] != 1 || !format_of(q.dtype) || v.shape[3] != width || bytes % kVectorBytes != 0 ||
      bytes > 32 * kVectorBytes || heads > INT32_MAX) {
    return false;
  }
  const Queue::Lock lock(context.queue);
  for (View* view : {&q, &k, &v}) align_rows(*this, *view);
  allocate(kernel.out);
  allocate(kernel.logsumexp);

  // A few heads with many keys are split, to fill the GPU.
  const int64_t keys = kernel.causal ? 1 : k.shape[2];
  const int64_t rounds =
      ceil_div(keys, kThreads / next_power_of_two(bytes / kVectorBytes) * kKeysAThread);
  const int64_t most_splits = std::clamp<int64_t>(rounds / 3, 1, 64);
  // Heads that share their keys read them once, if that leaves a block for each processor.
  const int64_t group = q.shape[1] / k.shape[1];
  const bool own_bias = kernel.bias.buffer && unrepeated(kernel.bias, 2).shape[1] > 1;
  int64_t together = own_bias ? 1 : kMostHeads;
  while (together > 1 &&
         (group % together != 0 || heads / together * most_splits < hardware_.processors)) {
    --together;
  }
  const int64_t blocks = heads / together;
  const int64_t splits = std::clamp<int64_t>(4 * hardware_.processors / blocks, 1, most_splits);
  const View partials = splits > 1 ? empty({heads, splits, width + 2}, DType::Float32) : View();

  const bool wide_bias = kernel.bias.buffer && kernel.bias.dtype == DType::Float32;
  Command command(
      context.kernels.kernel(decode_source(q.dtype, wide_bias, width, together, false), "decode"));
  for (const View* view : {&q, &k, &v}) add_strided(command, *view, 2);
  add_strided(command, kernel.bias, 3);
  for (const View& view : {kernel.out, kernel.logsumexp, partials}) command.add(view, true);
  int64_t scale;
  std::memcpy(&scale, &kernel.scale, sizeof scale);
  command.words.insert(command.words.end(), {q.shape[1], group, keys, splits, scale});
  command.constants = {{command.words.size() - 1, command.words.size()}};
  command.grid = {dim3(blocks, splits), dim3(kThreads)};
  submit(command);
  if (splits == 1) return true;
  command.routine = context.kernels.kernel(decode_source(q.dtype, false, width, 1, true), "decode");
  command.grid.blocks = dim3(heads);
  submit(std::move(command));
  return true;
}

}  // namespace frazil::tensor::cuda
