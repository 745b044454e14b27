// Defines the module `_native`: translates exceptions, and calls each bind_* function.
#include <frazil/bindings.h>

#include "bindings/bindings.h"
#include "cuda/api.h"
#include "kernel/errors.h"

NB_MODULE(_native, module) {
  using namespace frazil::tensor;
  module.doc() =
      "The C++ core, which the package wraps. `make api` writes its stub from the bindings.";
  // The dtypes live as long as the process, and so may tensors that a cache holds.
  nb::set_leak_warnings(false);
  nb::register_exception_translator([](const std::exception_ptr& error, void*) {
    try {
      std::rethrow_exception(error);
    } catch (const TypeError& e) {
      PyErr_SetString(PyExc_TypeError, e.what());
    } catch (const OutOfMemory& e) {
      PyErr_SetString(PyExc_MemoryError, e.what());
    }
  });

  // These run last to first: compilations are awaited once no thread can start another.
  Py_AtExit(cuda::finish_background_work);
  frazil::bind_common(module);
  bind_tensor(module);
  bind_flat_trees(module);
  bind_ops(module);
  bind_transforms(module);
  bind_graph_cache(module);
  bind_dlpack(module);
  bind_hosted(module);
  bind_runtime(module);
  bind_collectives(module);
  bind_inspection(module);
  bind_control(module);
  bind_extension(module);
  bind_nodes(module);
  bind_linalg(module);
}
