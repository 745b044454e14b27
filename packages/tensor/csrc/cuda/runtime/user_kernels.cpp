// Compiles and launches CUDA source that a user wrote.
#include "cuda/runtime/dispatcher.h"

namespace frazil::tensor::cuda {

void launch_user(Backend& backend, const UserKernel& kernel) {
  auto& dispatcher = static_cast<Dispatcher&>(backend);
  const Queue::Lock lock(dispatcher.context.queue);
  Command command(dispatcher.context.kernels.kernel(kernel.source, "frazil_entry"));
  command.routine->load();
  std::vector<View> inputs = kernel.inputs;
  for (View& input : inputs) {
    if (input.size() != 0) input = aligned_dense(backend, input, {});
    command.add(input, false);
  }
  for (const View& output : kernel.outputs) command.add(output, true);
  command.constants = {{command.words.size(), command.words.size() + kernel.scalars.size()}};
  command.words.insert(command.words.end(), kernel.scalars.begin(), kernel.scalars.end());
  command.grid = {dim3(kernel.grid[0], kernel.grid[1], kernel.grid[2]),
                  dim3(kernel.block[0], kernel.block[1], kernel.block[2])};
  // A grid that the kernel cannot have must be refused before a recording has written anything.
  command.routine->validate(command.grid);
  dispatcher.submit(std::move(command));
}

}  // namespace frazil::tensor::cuda
