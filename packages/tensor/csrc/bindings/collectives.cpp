// Binds the collective operations of frazil.tensor.distributed. Meetings, and exchanges between
// CPUs, call back into Python for MPI or Gloo. Exchanges between GPUs use NCCL.
#include <algorithm>

#include "bindings/handle.h"
#include "cuda/libraries/nccl.h"
#include "ops/collectives.h"

namespace frazil::tensor {
namespace {

using collectives::Exchange;
using collectives::kExchangeNames;

Exchange exchange_named(const std::string& name) {
  const auto found = std::find(std::begin(kExchangeNames), std::end(kExchangeNames), name);
  require(found != std::end(kExchangeNames), "collective", "there is no ", name.c_str());
  return static_cast<Exchange>(found - std::begin(kExchangeNames));
}

// It holds no Python object, since graphs that refer to it may outlive the interpreter. Instead it
// has the number of Python's Group.
class PythonGroup final : public collectives::Group {
 public:
  PythonGroup(int number, int rank, int size) : Group(rank, size), number_(number) {}

  void agree(const std::string& intent) override {
    const Locked locked;
    call_python(method("_agree"), intent);
  }

  bool offer(const std::string& agenda) override {
    const Locked locked;
    return nb::cast<bool>(call_python(method("_offer"), agenda));
  }

  void break_off() override {
    const Locked locked;
    call_python(method("_break_off"));
  }

  void give_up() override {
    const Locked locked;
    nb::object error;
    try {
      throw;
    } catch (const nb::python_error& raised) {
      error = nb::borrow(raised.value());
    } catch (const std::out_of_range& raised) {
      error = nb::handle(PyExc_IndexError)(raised.what());
    } catch (const std::exception& raised) {
      error = nb::handle(PyExc_RuntimeError)(raised.what());
    }
    call_python(method("_give_up"), error);
  }

  void exchange(Exchange exchange, int root, const View& input, const View& output) override {
    const Locked locked;
    call_python(method("_exchange"), kExchangeNames[static_cast<int>(exchange)], root,
                text(input.dtype), memory_of(input, PyBUF_READ), memory_of(output, PyBUF_WRITE));
  }

 private:
  nb::object method(const char* name) const {
    return call_python([&]() -> nb::object {
      const auto module = nb::module_::import_("frazil.tensor.distributed._group");
      return module.attr("numbered")(number_).attr(name);
    });
  }

  static nb::object memory_of(const View& view, int access) {
    return nb::steal(
        PyMemoryView_FromMemory(view.data<char>(), view.size() * size_of(view.dtype), access));
  }

  int number_;
};

struct Ranks {
  std::shared_ptr<PythonGroup> group;
};

// Calls apply(token), whose last result is the next token, and returns the others. `chain` is a
// handle that is older than any transform, so under jit it is an input and an output.
Arrays in_chain(nb::handle chain, const std::function<Arrays(const Array&)>& apply) {
  const Array last = read(tensor_of(chain));
  Arrays results = apply(last.node()->abstract ? last : collectives::eager_token(last.device()));
  // An inner transform may replace this node by others, and then it must not run as well.
  const Scope* scope = Scope::innermost();
  if (scope && scope->lifts && !scope->outer) assign(chain, results.back());
  results.pop_back();
  return results;
}

TensorObject collective(const Ranks& ranks, const std::string& exchange,
                        const std::string& transpose, int root, const std::string& call,
                        const Array& x, nb::handle chain) {
  const collectives::Collective what{ranks.group, exchange_named(exchange),
                                     exchange_named(transpose), root, call};
  return wrap(in_chain(chain, [&](const Array& token) { return apply(what, x, token); })[0]);
}

TensorList gather_slices(const Ranks& ranks, const std::string& call, const Arrays& slices,
                         nb::handle chain) {
  const collectives::Collective what{ranks.group, Exchange::AllGather, Exchange::ReduceScatter, 0,
                                     call};
  return wrap(in_chain(chain, [&](const Array& token) {
    return apply_joined(what, 1.0 / ranks.group->size, slices, token);
  }));
}

}  // namespace

void bind_collectives(nb::module_& module) {
  using Released = nb::call_guard<Unlocked>;
  nb::class_<Ranks>(module, "Ranks", "A group of the processes of a distributed job.")
      .def(
          "__init__",
          [](Ranks* self, int number, int rank, int size) {
            new (self) Ranks{std::make_shared<PythonGroup>(number, rank, size)};
          },
          "number"_a, "rank"_a, "size"_a)
      .def_static("new_link_id",
                  [] {
                    const std::string id = collectives::new_link_id();
                    return nb::bytes(id.data(), id.size());
                  })
      .def(
          "link_gpus",
          [](Ranks& self, const nb::bytes& id, int gpu, double timeout) {
            const std::string bytes(id.c_str(), id.size());
            const Unlocked unlocked;
            PythonGroup& group = *self.group;
            group.link = collectives::link_gpus(bytes, group.rank, group.size, gpu, timeout);
          },
          "link_id"_a, "gpu"_a, "timeout"_a)
      .def(
          "close",
          [](Ranks& self) {
            if (self.group->link) self.group->link->close();
          },
          Released())
      .def("collective", &collective, "exchange"_a, "transpose"_a, "root"_a, "call"_a, "x"_a,
           "chain"_a)
      .def("gather_slices", &gather_slices, "call"_a, "slices"_a, "chain"_a,
           "Stacks all ranks' values of each vector, in one message. Gradients are averaged.");
}

}  // namespace frazil::tensor
