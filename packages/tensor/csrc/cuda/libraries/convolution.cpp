// Runs convolutions with cuDNN, choosing between channels first and channels last.
#include "cuda/libraries/dnn.h"
#include "cuda/libraries/few_channels.h"

namespace frazil::tensor::cuda {

bool Dispatcher::try_run(Convolution& kernel) {
  // The convolution that this submits in its place has many channels.
  if (run_with_few_channels(*this, kernel) || try_depthwise(kernel)) return true;
  View& output = kernel.output();
  if (!dnn_type(output.dtype)) return false;
  // Tensor cores want channels last. The other float32 kernels are at home in either layout.
  const View& image = kernel.pass == Convolution::InputGradient ? kernel.y : kernel.x;
  const Axes last = image.rank() == 4 ? Axes{0, 2, 3, 1} : Axes{0, 2, 3, 4, 1};
  const bool channels_last = size_of(output.dtype) == 2 || kernel.geometry.tf32 ||
                             (is_dense(image, last) && !is_dense(image));
  const Axes order = channels_last ? last : Axes{};
  const auto spatial = [&](const int64_t* values) {
    return Shape(values, values + image.rank() - 2);
  };
  using Pass = dnn::Convolution::Pass;
  const dnn::Convolution problem{kernel.pass == Convolution::Forward         ? Pass::Forward
                                 : kernel.pass == Convolution::InputGradient ? Pass::InputGradient
                                                                             : Pass::WeightGradient,
                                 dnn_type(output.dtype).value(),
                                 dense_layout(kernel.x, order),
                                 dense_layout(kernel.w, order),
                                 dense_layout(kernel.y, order),
                                 spatial(kernel.geometry.padding),
                                 spatial(kernel.geometry.stride),
                                 spatial(kernel.geometry.dilation),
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
