// Scaled dot-product attention and its gradient. Each is offered to the back end's fused kernel,
// and otherwise decomposes into matrix products and a softmax.
#include <cmath>
#include <limits>

#include "graph/primitive.h"
#include "graph/transforms.h"
#include "kernel/attention_bias.h"
#include "ops/ops.h"

namespace frazil::tensor {
namespace {

struct Options {
  double scale;
  bool causal;
  bool dropout;
  double rate = 0;  // If it is not zero, dropout's input is a seed and no mask.
};

// (B, H, L, n) as (B, G, H / G * L, n): the query heads of a group are just more queries.
Array grouped(const Array& x, const Array& k) {
  return reshape(x, {x.shape(0), k.shape(1), x.shape(1) / k.shape(1) * x.shape(2), x.shape(3)});
}

// a @ b in the compute type of `narrow`, the attention's dtype. TF32 holds any 16-bit float.
Array wide_product(const Array& a, const Array& b, DType narrow) {
  return matmul(widened(a), widened(b), size_of(narrow) == 2);
}

// rows @ matrix, each head with its group's matrix.
Array per_head(const Array& rows, const Array& matrix) {
  return reshape(wide_product(grouped(widened(rows), matrix), matrix, matrix.dtype()),
                 with_extent(rows.shape(), 3, matrix.shape(3)));
}

Array without_later_keys(const Array& s) {
  const auto position = [&](int axis) { return iota_along(s.shape(), axis, s.device()); };
  return where(less_equal(position(3), position(2)), s, -HUGE_VAL);
}

// The softmax of the scores is weights / total. The `where`s keep a row that is masked whole, and
// its derivatives, free of inf - inf and 0 / 0.
struct Softmax {
  Softmax(const Array& q, const Array& k, const Array& bias, const Options& options) {
    Array s = add_present(per_head(q, matrix_transpose(k)) * options.scale, bias);
    if (options.causal) s = without_later_keys(s);
    peak = stop_gradient(reduce(Reduction::Max, s, {3}, true));
    const Array masked = equal(peak, -HUGE_VAL);
    weights = exp(s - where(masked, 0, peak));
    total = where(masked, 1, sum(weights, {3}, true));
  }

  Array peak, weights, total;
};

// The output and the logsumexp.
Arrays attend(const Array& q, const Array& k, const Array& v, const Array& bias, const Array& keep,
              const Options& options) {
  const auto [peak, weights, total] = Softmax(q, k, bias, options);
  return {astype(per_head(keep ? weights * keep : weights, v) / total, q.dtype()),
          reshape(peak + log(total), leading(q.shape(), 1))};
}

// A mask of floats, in a dtype that holds it. No finite entry becomes an infinity.
Array as_bias(const Array& mask, DType dtype) {
  if (mask.dtype() == dtype) return mask;
  if (size_of(mask.dtype()) <= size_of(compute_type(dtype))) {
    return astype(mask, compute_type(dtype));
  }
  constexpr double kLowest = std::numeric_limits<float>::lowest();
  return astype(where(less(mask, kLowest) & not_equal(mask, -HUGE_VAL), kLowest, mask),
                DType::Float32);
}

// A bias with the same effect, in the form that kernel/attention_bias.h describes for a GPU.
Array levelled(const Array& bias, bool causal) {
  constexpr double kModerate = 0x1p10, kHidden = -0x1p20, kAbsorbs = 0x1p26;
  const Array wide = causal ? without_later_keys(widened(bias)) : widened(bias);
  const Array peak = stop_gradient(reduce(Reduction::Max, wide, {3}, true)), size = abs(peak);
  const Array shifts = less(kModerate, size) & less(size, HUGE_VAL);
  const Array level = wide - where(shifts, peak, 0);
  const Array absorbs = shifts & less_equal(kAbsorbs, size);
  const Array hidden = less(level, kHidden) | (absorbs & less(level, 0));
  return astype(where(hidden, -HUGE_VAL, where(absorbs, level + kAbsorbingBias, level)),
                bias.dtype());
}

// Dropout's mask as the bits that the kernel takes, and the reverse.
Array packed(const Array& keep) {
  const int64_t keys = keep.shape(3), words = (keys + 63) / 64 * 2;
  const Shape shape = joined(leading(keep.shape(), 1), {words, 32});
  const Array bits = reshape(pad(keep, {0, 0, 0, 0}, {0, 0, 0, 32 * words - keys}, false), shape);
  const Array places = astype(iota({32}, keep.device()), DType::UInt32);
  return astype(sum(bitwise_left_shift(astype(bits, DType::UInt32), places), {4}), DType::UInt32);
}

Array unpacked(const Array& words, int64_t keys) {
  const Array places = astype(iota({32}, words.device()), DType::UInt32);
  const Array bits = bitwise_right_shift(reshape(words, joined(words.shape(), {1})), places) & 1;
  return slice_axis(reshape(bits, with_extent(words.shape(), 3, 32 * words.shape(3))), 3, 0, keys);
}

// What the forward and backward primitives share. Their inputs are `required` arrays that start
// with q, k and v, then dropout's mask or seed if the options say so, and then perhaps a bias.
class AttentionBase : public Primitive {
 public:
  AttentionBase(const char* name, size_t required, const Options& options)
      : Primitive(name, Role::Kernel), required_(required + options.dropout), options_(options) {}

  Attributes attributes() const override {
    const Attribute scale{"scale", options_.scale}, causal{"causal", options_.causal};
    if (is_seeded()) return {scale, causal, {"rate", options_.rate}};
    return {scale, causal, {"dropout", options_.dropout}};
  }
  Arrays vjp(const Site& site, const Arrays& g, const Mask& wanted) const override {
    refuse_if_seeded();
    return Primitive::vjp(site, g, wanted);
  }
  Arrays jvp(const Site& site, const Arrays& g) const override {
    refuse_if_seeded();
    return Primitive::jvp(site, g);
  }
  // The mapped axis joins the batch axis.
  Arrays vmap(const Batch& batch) const override {
    refuse_if_seeded();
    const int64_t inner = batch.specs[0].shape[0];
    Arrays inputs;
    for (size_t i = 0; i < batch.inputs.size(); ++i) {
      if (i == required_ && !batch.batched[i] && batch.inputs[i].shape(0) == 1) {
        inputs.push_back(batch.inputs[i]);
        continue;
      }
      const Array x = batch.full(i);
      const Shape rest(x.shape().begin() + 2, x.shape().end());
      inputs.push_back(reshape(broadcast_to(x, joined({batch.size, inner}, rest)),
                               joined({batch.size * inner}, rest)));
    }
    Specs specs = batch.specs;
    for (Spec& spec : specs) spec.shape[0] *= batch.size;
    Arrays outputs = make_nodes(shared_from_this(), inputs, specs);
    for (size_t i = 0; i < outputs.size(); ++i) {
      outputs[i] = reshape(outputs[i], batch.with_batch(batch.specs[i].shape));
    }
    return outputs;
  }

 protected:
  template <class T>
  T bias_of(const std::vector<T>& inputs) const {
    return inputs.size() > required_ ? inputs.back() : T{};
  }

  bool is_seeded() const { return options_.rate != 0; }

  // The decomposition's mask need not be the one that the back end drew.
  void refuse_if_seeded() const {
    require(!is_seeded(), "attention",
            "with dropout inside the kernel, it has only first derivatives in reverse mode; "
            "use ft.nn.functional.scaled_dot_product_attention");
  }

  // Dropout's factor on the probabilities, or null.
  Array keep_of(const Arrays& inputs) const {
    if (!options_.dropout) return {};
    const Array &q = inputs[0], &noise = inputs[required_ - 1];
    if (!is_seeded()) return astype(unpacked(noise, inputs[1].shape(2)), q.dtype());
    const Array positions = iota(with_extent(q.shape(), 3, inputs[1].shape(2)), q.device());
    const Array bits = philox(noise, 0, astype(positions, DType::UInt64));
    const Array kept = less_equal(options_.rate * 0x1p64, astype(bits, DType::Float32));
    return astype(kept, compute_type(q.dtype())) * (1 / (1 - options_.rate));
  }

  template <class Kernel>
  bool offer(Backend& backend, const Views& in, Kernel& kernel) const {
    return in[0].size() != 0 && in[2].size() != 0 && backend.try_run(kernel);
  }

  Attention kernel(const Views& in, const View& out, const View& logsumexp) const {
    Attention made{options_.scale, options_.causal, in[0], in[1],
                   in[2],          bias_of(in),     out,   logsumexp};
    if (options_.dropout) (is_seeded() ? made.seed : made.keep) = in[required_ - 1];
    made.rate = options_.rate;
    return made;
  }

  size_t required_;
  Options options_;
};

// From q, k, v, the output, the logsumexp and the output's cotangent, to the cotangents of q, k and
// v, and perhaps of the bias.
class Backward final : public AttentionBase {
 public:
  Backward(const Options& options, bool of_bias)
      : AttentionBase("attention_gradient", 6, options), of_bias_(of_bias) {}

  Attributes attributes() const override {
    if (!of_bias_) return AttentionBase::attributes();
    return {{"scale", options_.scale},
            {"causal", options_.causal},
            is_seeded() ? Attribute{"rate", options_.rate} : Attribute{"dropout", options_.dropout},
            {"of_bias", true}};
  }

  bool run(Backend& backend, Views& in, Views& out) const override {
    AttentionGradient gradient{kernel(in, in[3], in[4]), in[5], out[0], out[1], out[2]};
    if (of_bias_) gradient.d_bias = out[3];
    if (!offer(backend, in, gradient)) return false;
    out = {gradient.d_q, gradient.d_k, gradient.d_v};
    if (of_bias_) out.push_back(gradient.d_bias);
    return true;
  }

  // Joined to the batch axis, the mapped axis could be summed over with it.
  Arrays vmap(const Batch& batch) const override {
    return of_bias_ ? Primitive::vmap(batch) : AttentionBase::vmap(batch);
  }

  Arrays decompose(const Arrays& in, const Specs& specs) const override {
    const Array &q = in[0], &k = in[1], &v = in[2], g = widened(in[5]);
    const Softmax softmax(q, k, bias_of(in), options_);
    const Array p = softmax.weights / softmax.total;
    const Array keep = keep_of(in);
    const auto dropped = [&](const Array& x) { return keep ? x * keep : x; };
    const Array ds = p * (dropped(per_head(g, matrix_transpose(v))) - sum(g * in[3], {3}, true));
    const auto over_queries = [&](const Array& a, const Array& b) {
      return wide_product(matrix_transpose(grouped(a, k)), grouped(b, k), k.dtype());
    };
    Arrays found{per_head(ds, k) * options_.scale, over_queries(ds, q) * options_.scale,
                 over_queries(dropped(p), g)};
    if (of_bias_) found.push_back(sum_to(ds, specs[3].shape));
    for (size_t i = 0; i < found.size(); ++i) found[i] = astype(found[i], specs[i].dtype);
    return found;
  }

 private:
  bool of_bias_;
};

class Forward final : public AttentionBase {
 public:
  explicit Forward(const Options& options) : AttentionBase("attention", 3, options) {}

  bool run(Backend& backend, Views& in, Views& out) const override {
    Attention forward = kernel(in, out[0], out[1]);
    if (!offer(backend, in, forward)) return false;
    out = {forward.out, forward.logsumexp};
    return true;
  }

  Arrays decompose(const Arrays& in, const Specs&) const override {
    return attend(in[0], in[1], in[2], bias_of(in), keep_of(in), options_);
  }

  Arrays vjp(const Site& site, const Arrays& g, const Mask& wanted) const override {
    const Array bias = bias_of(site.inputs);
    const bool of_bias = bias && wanted[required_];
    if (g[1]) return AttentionBase::vjp(site, g, wanted);
    const Arrays& in = site.inputs;
    Arrays inputs{in[0], in[1], in[2], site.outputs[0], site.outputs[1], g[0]};
    if (options_.dropout) inputs.push_back(in[required_ - 1]);
    if (bias) inputs.push_back(bias);
    Specs specs{in[0].spec(), in[1].spec(), in[2].spec()};
    if (of_bias) specs.push_back(bias.spec());
    Arrays found = make_nodes(std::make_shared<Backward>(options_, of_bias), inputs, specs);
    if (of_bias && options_.dropout) found.insert(found.begin() + 3, Array());
    return found;
  }
};

// Work on a mask that was expanded over the batch and the heads need not be repeated for each.
Array unexpanded(Array mask) {
  while (mask.node()->primitive && mask.node()->primitive->is("broadcast_to")) {
    mask = Array(mask.node()->inputs[0]);
  }
  return mask;
}

// `noise` is dropout's factor on the probabilities if `rate` is zero, and else its seed.
Array checked_attention(const Array& q, const Array& k, const Array& v, Array mask, bool causal,
                        double scale, const Array& noise, double rate) {
  const char* op = "attention";
  const Array keep = rate == 0 ? noise : Array();
  require(q.rank() == 4 && k.rank() == 4 && v.rank() == 4 && q.shape(0) == k.shape(0) &&
              q.shape(3) == k.shape(3) && leading(k.shape(), 1) == leading(v.shape(), 1) &&
              k.shape(1) > 0 && q.shape(1) % k.shape(1) == 0,
          op, "the query ", q.shape(), ", key ", k.shape(), " and value ", v.shape(),
          " must be (B, H, L, D), (B, G, S, D) and (B, G, S, E), where G divides H");
  const DType dtype = promote_types(promote_types(q.dtype(), k.dtype(), op), v.dtype(), op);
  require_kind(op, dtype, kFloat);
  const Shape all = with_extent(q.shape(), 3, k.shape(2));
  for (const Array& factor : {mask, keep}) {
    if (!factor) continue;
    require_kind(op, factor.dtype(), kBool | kFloat);
    require(broadcast_shapes(op, all, factor.shape()) == all, op, "a mask of shape ",
            factor.shape(), " does not broadcast to the scores ", all);
  }
  const Spec out{with_extent(q.shape(), 3, v.shape(3)), dtype, q.device()};
  if (k.shape(2) == 0) return full(out, 0);

  Array bias;
  if (mask) {
    mask = unexpanded(mask);
    bias = mask.dtype() == DType::Bool
               ? where(mask, full({mask.shape(), dtype, mask.device()}, 0), -HUGE_VAL)
               : as_bias(mask, dtype);
    bias = broadcast_to(bias, broadcast_shapes(op, bias.shape(), {1, 1, all[2], all[3]}));
    const bool moderate = capabilities_of(q.device()).needs_moderate_attention_bias &&
                          size_of(dtype) == 2 && all[2] > 1;
    if (moderate && mask.dtype() != DType::Bool) bias = levelled(bias, causal);
  }
  Arrays inputs{astype(q, dtype), astype(k, dtype), astype(v, dtype)};
  // Fused kernels find a row's largest score before they scale it.
  if (scale <= 0) {
    inputs[0] = scale == 0 ? inputs[0] * 0 : -inputs[0];
    scale = scale == 0 ? 1 : -scale;
  }
  const Options options{scale, causal, static_cast<bool>(noise), rate};
  // A kernel can only drop or keep a probability, not weigh it.
  if (keep && keep.dtype() != DType::Bool) {
    return attend(inputs[0], inputs[1], inputs[2], bias, keep, options)[0];
  }
  if (noise) inputs.push_back(keep ? packed(broadcast_to(keep, all)) : noise);
  if (bias) inputs.push_back(bias);
  return make_nodes(std::make_shared<Forward>(options), inputs,
                    {out, {leading(q.shape(), 1), compute_type(dtype), q.device()}})[0];
}

}  // namespace

Array attention(const Array& q, const Array& k, const Array& v, const Array& mask, bool causal,
                double scale, const Array& keep) {
  return checked_attention(q, k, v, mask, causal, scale, keep, 0);
}

Array attention_with_seed(const Array& q, const Array& k, const Array& v, const Array& mask,
                          bool causal, double scale, const Array& seed, double rate) {
  require(0 < rate && rate < 1 && seed.spec() == Spec{{}, DType::UInt64, q.device()}, "attention",
          "dropout needs a rate between 0 and 1 and one uint64, not ", rate, " and ", seed.spec());
  return checked_attention(q, k, v, mask, causal, scale, seed, rate);
}

}  // namespace frazil::tensor
