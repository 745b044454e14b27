// Runs convolutions with cuDNN, choosing between channels first and channels last.
#include "cuda/libraries/dnn.h"
#include "cuda/libraries/few_channels.h"

namespace frazil::tensor::cuda {
namespace {

const Axes kChannelsLast = {0, 2, 3, 1};

}  // namespace

bool Dispatcher::try_run(Convolution& kernel) {
  // The convolution that this submits in its place has many channels.
  if (run_with_few_channels(*this, kernel)) return true;
  View& output = kernel.output();
  if (!dnn_type(output.dtype)) return false;
  // Tensor cores want channels last. The other float32 kernels are at home in either layout.
  const View& image = kernel.pass == Convolution::InputGradient ? kernel.y : kernel.x;
  const bool channels_last = size_of(output.dtype) == 2 || kernel.geometry.tf32 ||
                             (is_dense(image, kChannelsLast) && !is_dense(image));
  const Axes order = channels_last ? kChannelsLast : Axes{};
  const auto pair = [](const int64_t* values) { return std::vector<int64_t>(values, values + 2); };
  using Pass = dnn::Convolution::Pass;
  const dnn::Convolution problem{kernel.pass == Convolution::Forward         ? Pass::Forward
                                 : kernel.pass == Convolution::InputGradient ? Pass::InputGradient
                                                                             : Pass::WeightGradient,
                                 dnn_type(output.dtype).value(),
                                 dense_layout(kernel.x, order),
                                 dense_layout(kernel.w, order),
                                 dense_layout(kernel.y, order),
                                 pair(kernel.geometry.padding),
                                 pair(kernel.geometry.stride),
                                 pair(kernel.geometry.dilation),
                                 kernel.geometry.tf32};
  const Queue::Lock lock(context.queue);
  Command command(context.dnn().routine(problem, tunes_));
  if (!accepts(*command.routine)) return false;

  allocate(output, order);
  const View x = aligned_dense(*this, kernel.x, order), w = aligned_dense(*this, kernel.w, order),
             y = aligned_dense(*this, kernel.y, order);
  command.add(x, kernel.pass == Convolution::InputGradient);
  command.add(w, kernel.pass == Convolution::WeightGradient);
  command.add(y, kernel.pass == Convolution::Forward);
  submit(std::move(command));
  return true;
}

}  // namespace frazil::tensor::cuda
