// The kernel that runs a loop, and the helpers that loops and conditionals share.
#include "ops/control.h"

#include <algorithm>

#include "ops/ops.h"
#include "ops/sparse.h"

namespace frazil::tensor {
namespace {

void (*interrupt_check)() = nullptr;

View slice_at(View view, int64_t position) {
  view.offset += position * view.strides[0];
  view.shape.erase(view.shape.begin());
  view.strides.erase(view.strides.begin());
  return view;
}

// It holds no Body, whose rules may own Python objects: a kernel can die without the GIL.
class LoopKernel final : public Primitive, public HoldsSchedules {
 public:
  LoopKernel(const LoopForm& form, const Body& body)
      : Primitive(form.length == LoopForm::kWhile ? "while_loop" : "scan", Role::Kernel),
        form_(form),
        body_(body.compiled()),
        specs_(body.outputs) {}

  bool mixes_devices() const override { return true; }
  bool overwrites(size_t i) const override { return i < form_.carries; }
  std::vector<const Schedule*> schedules() const override { return {&body_->schedule()}; }
  Attributes attributes() const override { return form_.attributes(); }

  bool run(Backend&, Views& inputs, Views& outputs) const override {
    const size_t carries = form_.carries, fixed = carries + form_.slices;
    for (size_t i = carries; i < outputs.size(); ++i) backend(i).allocate(outputs[i]);
    // Carries are always moved, so that the body may update them in place.
    Views values(std::make_move_iterator(inputs.begin()),
                 std::make_move_iterator(inputs.begin() + carries));
    for (int64_t iteration = 0; continues(iteration, values); ++iteration) {
      const int64_t position = form_.reverse ? form_.length - 1 - iteration : iteration;
      for (size_t i = carries; i < inputs.size(); ++i) {
        values.push_back(i < fixed ? slice_at(inputs[i], position) : inputs[i]);
      }
      values = body_->run(std::move(values), check_interrupt);
      for (size_t i = carries; i < outputs.size(); ++i) {
        backend(i).copy(values[i], slice_at(outputs[i], position));
      }
      values.resize(carries);
      separate(values);
      check_interrupt();
    }
    for (size_t i = carries; i < outputs.size(); ++i) backend(i).flush();
    std::move(values.begin(), values.end(), outputs.begin());
    return true;
  }

 private:
  Backend& backend(size_t output) const { return backend_of(specs_[output].device); }

  // A carry that is a small view of another would keep that from being updated in place.
  void separate(Views& carries) const {
    for (size_t i = 0; i < carries.size(); ++i) {
      const auto holds_it = [&](const View& other) {
        return other.buffer == carries[i].buffer && !is_small_view(other);
      };
      if (!is_small_view(carries[i]) || std::none_of(carries.begin(), carries.end(), holds_it))
        continue;
      View copy = backend(i).empty(carries[i].shape, carries[i].dtype);
      backend(i).copy(carries[i], copy);
      backend(i).flush();
      carries[i] = std::move(copy);
    }
  }

  bool continues(int64_t iteration, const Views& carries) const {
    if (form_.length != LoopForm::kWhile) return iteration < form_.length;
    return truth_of(carries[0], specs_[0].device);
  }

  LoopForm form_;
  RunnablePtr body_;
  Specs specs_;
};

// `x`, a vector or one element, on the device of `batch` and with as many axes.
Array along_batch(const Array& x, const Array& batch) {
  return reshape(to_device(x, batch.device()), with_extent(Shape(batch.rank(), 1), 0, x.size()));
}

}  // namespace

void set_interrupt_check(void (*check)()) { interrupt_check = check; }

void check_interrupt() {
  if (interrupt_check) interrupt_check();
}

Mask present(const Arrays& arrays) {
  Mask mask;
  for (const Array& array : arrays) mask.push_back(bool(array));
  return mask;
}

Arrays compressed(const Arrays& arrays, const Mask& mask) {
  Arrays kept;
  for (size_t i = 0; i < arrays.size(); ++i) {
    if (mask[i]) kept.push_back(arrays[i]);
  }
  return kept;
}

Arrays expanded(const Arrays& kept, const Mask& mask) {
  Arrays arrays(mask.size());
  for (size_t i = 0, next = 0; i < mask.size(); ++i) {
    if (mask[i]) arrays[i] = kept[next++];
  }
  return arrays;
}

bool truth_of(const View& predicate, Device device) {
  bool value = false;
  download(predicate, device, &value);
  return value;
}

Array where_chosen(const Array& chosen, const Array& a, const Array& b) {
  return where(along_batch(chosen, a), a, b);
}

Arrays only_chosen(const Array& chosen, Arrays operands, const Mask& batched) {
  const Array first = reduce(Reduction::ArgMax, astype(chosen, DType::Int32), {0});
  for (size_t i = 0; i < operands.size(); ++i) {
    if (!batched[i]) continue;
    Array& x = operands[i];
    x = where_chosen(chosen, x, gather(stop_gradient(x), along_batch(first, x), 0));
  }
  return operands;
}

Arrays empty_batch(const Batch& batch) {
  Arrays outputs;
  for (const Spec& spec : batch.specs) {
    outputs.push_back(full({batch.with_batch(spec.shape), spec.dtype, spec.device}, 0));
  }
  return outputs;
}

PrimitivePtr loop_kernel(const LoopForm& form, const Body& body) {
  return std::make_shared<LoopKernel>(form, body);
}

}  // namespace frazil::tensor
