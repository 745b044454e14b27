// Dequantisation, and the product that does it as it goes.
#include "ops/quantized.h"

#include "graph/primitive.h"
#include "kernel/quantized.h"
#include "ops/ops.h"

namespace frazil::tensor {
namespace {

// Broadcasts first, so that the conversion fuses into what uses it.
Array widened_to(const Array& x, const Shape& shape) { return widened(broadcast_to(x, shape)); }

// A weight with an axis for its groups: (..., groups, levels per byte, bytes of a group).
class Groups {
 public:
  Groups(const Array& levels, const Array& scales, const Array& offsets)
      : parts(levels_per_byte(levels.dtype())),
        bytes(levels.shape(-1) / scales.shape(-1)),
        levels_(reshape(levels, joined(scales.shape(), {1, bytes}))),
        scales_(reshape(scales, joined(scales.shape(), {1, 1}))),
        offsets_(reshape(offsets, scales_.shape())) {}

  // Where a byte has two levels, a `shift` of 0 picks the first and one of 4 the second.
  Array values(const Operand& shift) const {
    const Array level = parts == 1 ? levels_ : bitwise_right_shift(levels_, shift) & 15;
    const Array scale = widened_to(scales_, level.shape());
    return astype(level, scale.dtype()) * scale + widened_to(offsets_, level.shape());
  }

  const int64_t parts, bytes;

 private:
  Array levels_, scales_, offsets_;
};

class Dequantize final : public Primitive {
 public:
  Dequantize() : Primitive("dequantize", Role::Composite) {}

  Attributes attributes() const override { return {}; }
  Arrays decompose(const Arrays& in, const Specs& specs) const override {
    const Array shifts = astype(iota({2, 1}, specs[0].device) * 4, DType::UInt8);
    const Array values = Groups(in[0], in[1], in[2]).values(shifts);
    return {reshape(astype(values, specs[0].dtype), specs[0].shape)};
  }
};

// Its inputs are x, the levels, scales and offsets, and perhaps a bias.
class QuantizedProduct final : public Primitive {
 public:
  QuantizedProduct() : Primitive("quantized_linear", Role::Kernel) {}

  Attributes attributes() const override { return {}; }
  bool run(Backend& backend, Views& in, Views& outputs) const override {
    QuantizedMatmul kernel{in[0], in[1], in[2], in[3], in.size() > 4 ? in[4] : View{}, outputs[0]};
    if (!backend.try_run(kernel)) return false;
    outputs[0] = std::move(kernel.output);
    return true;
  }

  // One sum over the bytes of a row, into which the unpacking fuses.
  Arrays decompose(const Arrays& in, const Specs& specs) const override {
    // Each row of x unpacks for itself, or the compiler would store the values for them to share.
    const auto repeated = [&](int i) {
      return broadcast_to(in[i], joined({in[0].shape(0)}, in[i].shape()));
    };
    const Groups weight(repeated(1), repeated(2), repeated(3));
    const Array x = reshape(in[0], {in[0].shape(0), 1, in[2].shape(1), weight.parts, weight.bytes});
    Array terms;
    for (int part = 0; part < weight.parts; ++part) {
      const Array values = weight.values(4 * part);
      terms = add_present(terms, widened_to(slice_axis(x, 3, part, 1), values.shape()) * values);
    }
    const Array total = sum(terms, {2, 3, 4});
    return {
        astype(in.size() > 4 ? total + widened_to(in[4], total.shape()) : total, specs[0].dtype)};
  }
};

bool is_pending(const Node& node, std::string_view name) {
  return !node.computed() && node.primitive && node.primitive->is(name);
}

}  // namespace

Array dequantize(const Array& levels, const Array& scales, const Array& offsets) {
  const char* op = "dequantize";
  require<TypeError>(levels.dtype() == DType::Int8 || levels.dtype() == DType::UInt8, op,
                     "the levels must be int8, or pairs in uint8, not ", levels.dtype());
  require_kind(op, scales.dtype(), kFloat);
  require<TypeError>(offsets.dtype() == scales.dtype(), op, "the scales are ", scales.dtype(),
                     " and the offsets ", offsets.dtype(), "; give them one dtype");
  require(levels.rank() > 0 && scales.rank() > 0 && scales.shape() == offsets.shape() &&
              leading(levels.shape(), 1) == leading(scales.shape(), 1) && scales.shape(-1) > 0 &&
              levels.shape(-1) % scales.shape(-1) == 0,
          op, "scales of shape ", scales.shape(), " and offsets of shape ", offsets.shape(),
          " do not cut the rows of levels of shape ", levels.shape(), " into equal groups");
  const int64_t width = levels.shape(-1) * levels_per_byte(levels.dtype());
  return make_node(std::make_shared<Dequantize>(), {levels, scales, offsets},
                   {joined(leading(levels.shape(), 1), {width}), scales.dtype(), levels.device()});
}

Array quantized_product(const Node& node) {
  if (!node.primitive->is("linear")) return {};
  const Spec& spec = node.specs[0];
  const Node* weight = node.inputs[1].node().get();
  // As under autocast. The rounding that is skipped is no finer than the result's own.
  if (is_narrow(spec.dtype) && is_pending(*weight, "astype")) {
    weight = weight->inputs[0].node().get();
  }
  if (!is_pending(*weight, "dequantize") || compute_type(spec.dtype) != DType::Float32 ||
      spec.shape[0] > capabilities_of(spec.device).max_quantized_rows) {
    return {};
  }
  Arrays inputs = node.inputs;
  inputs.insert(inputs.erase(inputs.begin() + 1), weight->inputs.begin(), weight->inputs.end());
  return make_node(std::make_shared<QuantizedProduct>(), std::move(inputs), spec);
}

}  // namespace frazil::tensor
