// Works on the tensors of another library, the host, as its own operators do: on its streams, in
// memory from its allocator, and with no Python. It goes through DLPack's table of C functions.
#pragma once

#include <map>

#include "bindings/dlpack.h"
#include "cuda/api.h"

namespace frazil::tensor {

// The host's class of tensors, and its `__dlpack_c_exchange_api__`. Both outlive the process's use
// of them.
struct Host {
  explicit Host(nb::handle tensor_type);

  struct Api;
  PyTypeObject* type;
  const Api* api;
};

// One call, on one thread. All methods need the GIL.
class Guest {
 public:
  Guest(const Host& host, const std::vector<int>& gpus);
  ~Guest();
  Guest(const Guest&) = delete;
  Guest& operator=(const Guest&) = delete;

  // The innermost one of this thread.
  static Guest& current() { return *current_; }

  // The tensor's memory, which is never reused for a result. Unless `keeps`, the caller keeps the
  // tensor alive for as long as the view. Throws unless it is on `device`.
  View view_of(nb::handle tensor, Device device, bool keeps);
  // A new tensor of the host's, which keeps the view alive. No stride is negative.
  nb::object tensor_of(View view, Device device) const;

  // See Visit::finish.
  void finish();

 private:
  static inline thread_local Guest* current_ = nullptr;

  const Host& host_;
  Guest* const outer_ = current_;
  std::map<int, std::unique_ptr<cuda::Visit>> visits_;
};

}  // namespace frazil::tensor
