#include "bindings/workers.h"

#include <pthread.h>

#include <algorithm>

namespace frazil::tensor {

std::vector<Workers*>& Workers::all() {
  static auto* const list = [] {
    pthread_atfork(nullptr, nullptr, [] { all().clear(); });
    return new std::vector<Workers*>;
  }();
  return *list;
}

Workers::Workers(const Scope& scope, const Trace& trace)
    : scope_(scope), trace_(trace), thread_(PyThread_get_thread_ident()) {
  all().push_back(this);
}

Workers::~Workers() { all().erase(std::remove(all().begin(), all().end(), this), all().end()); }

bool Workers::is_elsewhere() const { return thread_ != PyThread_get_thread_ident(); }

bool Workers::is_any_elsewhere() {
  return std::any_of(all().begin(), all().end(),
                     [](Workers* w) { return w->is_elsewhere() && !w->scope_.variables.empty(); });
}

Arrays Workers::all_variables() {
  Arrays variables;
  for (const Workers* w : all()) {
    variables.insert(variables.end(), w->scope_.variables.begin(), w->scope_.variables.end());
  }
  return variables;
}

// Weights are left out: an optimiser's step, or a copy into a second model, has no derivative.
bool Workers::is_cut_off(const Tensor& tensor) const {
  if (since_.empty() || tensor.is_weight || !is_kind(tensor.value.dtype(), kInexact)) return false;
  const auto since = since_.find(tensor.maker);
  return (since != since_.end() && tensor.birth > since->second) || written_.count(tensor.birth);
}

void Workers::cut_off_this_thread() {
  since_.emplace(PyThread_get_thread_ident(), Tensor(Array()).birth);
}

Array Workers::note_use(const Tensor& tensor, Array value) {
  for (Workers* w : all()) {
    const bool is_cut_off = w->is_cut_off(tensor);
    if (!w->is_elsewhere()) {
      if (is_cut_off) value = w->marks_.emplace_back(w->trace_.watch(value));
    } else if (is_cut_off || w->scope_.originals.count(&tensor)) {
      w->cut_off_this_thread();
    }
  }
  return value;
}

void Workers::note_write(const Tensor& tensor) {
  for (Workers* w : all()) {
    if (w->since_.count(PyThread_get_thread_ident())) w->written_.insert(tensor.birth);
  }
}

void Workers::note_plan(const std::vector<Tensor*>& operands, const std::vector<Tensor*>& written) {
  if (all().empty()) return;
  for (Workers* w : all()) {
    const auto loses_derivative = [&](const Tensor* tensor) {
      const auto& retention = tensor->value.node()->retention;
      return (retention && retention->active) || w->scope_.originals.count(tensor) ||
             w->is_cut_off(*tensor);
    };
    if (w->is_elsewhere() && !w->scope_.variables.empty() &&
        std::any_of(operands.begin(), operands.end(), loses_derivative)) {
      w->cut_off_this_thread();
    }
  }
  for (const Tensor* tensor : written) note_write(*tensor);
}

}  // namespace frazil::tensor
