// Guards a single write against a bad index, and the writes of a derivative's function together.
#include "bindings/writes.h"

#include <map>
#include <utility>

#include "cuda/api.h"
#include "exec/guarded_writes.h"

namespace frazil::tensor {
namespace {

bool may_have_fault(Device device) {
  return capabilities_of(device).defers_index_errors && cuda::has_unchecked_lookups(device.index);
}

// The handles from outside that a function has assigned, with the values that they had before.
class Journal {
 public:
  Journal() { current = this; }
  ~Journal() { current = nullptr; }

  void note(nb::handle object, const Array& value) {
    const Tensor& tensor = tensor_of(object);
    // A random stream moves on whatever happens.
    if (tensor.birth == 0 || !outermost_scope_sees(tensor)) return;
    const auto entry = entries_.try_emplace(tensor.birth, Entry{nb::borrow(object), tensor.value});
    entry.first->second.latest = value;
  }

  // If a lookup is pending, computes the new values and `results` in one plan.
  void finish(const std::function<Arrays()>& results) {
    if (entries_.empty()) return;
    Arrays targets = results();
    for (const auto& [birth, entry] : entries_) targets.push_back(entry.latest);
    try {
      if (!pending_lookups(targets).empty()) compute(targets);
      hold_back();
    } catch (...) {
      for (const auto& [birth, entry] : entries_) entry.replace(entry.old);
      throw;
    }
  }

  static inline thread_local Journal* current = nullptr;

 private:
  struct Entry {
    nb::object handle;
    Array old, latest = {};

    // Unless another thread has written since.
    void replace(const Array& value) const {
      Tensor& tensor = tensor_of(handle);
      if (read(tensor).is(latest)) tensor.value = value;
    }
  };

  static bool outermost_scope_sees(const Tensor& tensor) {
    const Scope* scope = Scope::innermost();
    while (scope && scope->outer) scope = scope->outer;
    return scope && scope->is_outside(tensor);
  }

  void hold_back() const {
    std::map<int, Array> flags;  // By GPU.
    for (const auto& [birth, entry] : entries_) {
      const Device device = entry.old.device();
      if (entry.old.spec() != entry.latest.spec() || !may_have_fault(device)) continue;
      Array& flag = flags[device.index];
      if (!flag) flag = fault_flag(device, without_gil);
      const Array guarded = unless(flag, entry.old, entry.latest);
      track(guarded);
      entry.replace(guarded);
    }
  }

  std::map<uint64_t, Entry> entries_;  // By birth, so that each step builds the same graph.
};

nb::object as_step(const nb::callable& work, const nb::callable& tensors_in) {
  if (Scope::innermost() || Journal::current) return call_python(work);
  Journal journal;
  const nb::object result = call_python(work);
  journal.finish([&] { return nb::cast<Arrays>(call_python(tensors_in, result)); });
  return result;
}

}  // namespace

void note_assignment(nb::handle object, const Array& value) {
  if (Journal::current) Journal::current->note(object, value);
}

void write(nb::handle object, const Array& value) {
  if (Scope::innermost() || is_evaluating() || value.node()->abstract) return assign(object, value);
  if (const Arrays lookups = pending_lookups({value}); !lookups.empty()) compute(lookups);
  const Device device = value.device();
  if (!may_have_fault(device)) return assign(object, value);
  if (is_scattered(value)) {
    Backend& backend = backend_of(device);
    without_gil([&](const Poll&) { backend.synchronize(); });
    return assign(object, value);
  }
  const Array flag = fault_flag(device, without_gil), old = read(tensor_of(object));
  assign(object, old.spec() == value.spec() ? unless(flag, old, value) : value);
}

void bind_writes(nb::module_& module) {
  module.def("as_step", &as_step,
             nb::sig("def as_step(work: Callable[[], _T], tensors_in: Callable[[_T], "
                     "Sequence[Tensor]], /) -> _T"),
             "Calls `work`, which runs a transform. If the tensors in its result meet a bad index, "
             "the outside tensors that it assigned keep their old values.");
}

}  // namespace frazil::tensor
