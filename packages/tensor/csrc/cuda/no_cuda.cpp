// Stands in for the whole CUDA back end in a build without it: each entry point raises.
#include "cuda/api.h"
#include "cuda/libraries/nccl.h"

namespace frazil::tensor::cuda {
namespace {

void (*loader)() = nullptr;

[[noreturn]] void refuse() {
  if (loader) loader();  // Its message says how to install a build that has CUDA.
  throw std::runtime_error("frazil.tensor cannot use a GPU: it was built without CUDA");
}

}  // namespace

void set_loader(void (*load)()) { loader = load; }
void finish_background_work() {}
Backend& backend(int) { refuse(); }
Runtime& runtime(int) { refuse(); }
bool has_unchecked_lookups(int) { return false; }
void launch_user(Backend&, const UserKernel&) { refuse(); }
std::vector<std::string> example_sources(DType) { refuse(); }
std::string compile(const std::string&, int) { refuse(); }

}  // namespace frazil::tensor::cuda

namespace frazil::tensor::collectives {

std::string new_link_id() { cuda::refuse(); }
std::unique_ptr<GpuLink> link_gpus(const std::string&, int, int, int, double) { cuda::refuse(); }

}  // namespace frazil::tensor::collectives
