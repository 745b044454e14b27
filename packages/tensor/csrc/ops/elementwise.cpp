// Elementwise primitives, one for each row of kernel/elementwise.h, with their derivatives. Also
// constants, arange, casts, stop_gradient and copies between devices.
#include <cmath>

#include "graph/primitive.h"
#include "ops/ops.h"
#include "ops/working_type.h"

namespace frazil::tensor {
namespace {

class Source final : public Primitive {
 public:
  Source(const char* name, Role role, Scalar value = {}) : Primitive(name, role), value_(value) {}
  Scalar constant() const override { return value_; }
  Attributes attributes() const override {
    if (role() != Role::Constant) return {};
    return {{"value", value_}};
  }

 private:
  Scalar value_;
};

// A primitive that treats each element alike, so that a batch is just a larger array.
class Pointwise : public Primitive {
 public:
  using Primitive::Primitive;

  Arrays vmap(const Batch& batch) const override {
    Arrays inputs;
    for (size_t i = 0; i < batch.inputs.size(); ++i) inputs.push_back(batch.full(i));
    Spec spec = batch.specs[0];
    spec.shape = inputs[0].shape();
    return {make_node(shared_from_this(), std::move(inputs), std::move(spec))};
  }
};

class Identity final : public Pointwise {
 public:
  Identity(const char* name, bool passes) : Pointwise(name, Role::Alias), passes_(passes) {}
  Arrays vjp(const Site&, const Arrays& g, const Mask&) const override { return pass(g); }
  Arrays jvp(const Site&, const Arrays& g) const override { return pass(g); }

 private:
  Arrays pass(const Arrays& g) const { return passes_ ? g : Arrays{}; }
  bool passes_;
};

// Never destroyed, since other threads may still be building graphs while the process exits.
template <class P, class... Args>
const PrimitivePtr& immortal(Args... args) {
  return *new PrimitivePtr(std::make_shared<P>(args...));
}

const PrimitivePtr& kStopGradient = immortal<Identity>("stop_gradient", false);

class Cast final : public Pointwise {
 public:
  Cast() : Pointwise("astype", Role::Elementwise) {}
  Instruction instruction() const override { return {Instruction::Cast}; }
  Arrays vjp(const Site& site, const Arrays& g, const Mask&) const override {
    return {astype(g[0], site.inputs[0].dtype())};
  }
  Arrays jvp(const Site& site, const Arrays& g) const override {
    return {astype(g[0], site.outputs[0].dtype())};
  }
};

class Transfer final : public Pointwise {
 public:
  Transfer(Device from, Device to) : Pointwise("to_device", Role::Kernel), from_(from), to_(to) {}

  bool run(Backend& source, Views& inputs, Views& outputs) const override {
    const Axes order = memory_order(inputs[0]);
    const View from = source.dense(inputs[0], order);
    source.flush();
    Backend& target = backend_of(to_);
    target.allocate(outputs[0], order);
    const size_t bytes = from.size() * size_of(from.dtype);
    if (capabilities_of(to_).is_host) {
      source.download(outputs[0].data(), from.data(), bytes);
    } else if (capabilities_of(from_).is_host) {
      target.upload(outputs[0].data(), from.data(), bytes);
    } else {
      const auto staging = host_backend().allocate_bytes(bytes);
      source.download(staging->data, from.data(), bytes);
      target.upload(outputs[0].data(), staging->data, bytes);
    }
    target.flush();
    return true;
  }
  Arrays vjp(const Site&, const Arrays& g, const Mask&) const override {
    return {to_device(g[0], from_)};
  }
  Arrays jvp(const Site&, const Arrays& g) const override { return {to_device(g[0], to_)}; }

 private:
  Device from_, to_;
};

Array times_i(const Array& z) { return make_complex(-imag(z), real(z)); }

// All of g where `low` is below `high`, and half at a tie.
Array share(const Array& g, const Array& low, const Array& high) {
  return where(less(high, low), 0, where(equal(low, high), 0.5 * g, g));
}

// sqrt(1 - a^2). The sign of a complex a's zero keeps it on that side of the branch cut.
Array other_leg(const Array& a) {
  return is_kind(a.dtype(), kComplex) ? sqrt(-(a - 1)) * sqrt(-(-a - 1)) : sqrt((1 - a) * (1 + a));
}

// a / (a^2 + b^2), without squares that overflow or vanish. Zero at the origin, as in PyTorch.
Array over_squared_radius(const Array& a, const Array& b) {
  const Array size = stop_gradient(maximum(abs(a), abs(b))), origin = equal(size, 0);
  const Array unit = where(origin | equal(size, HUGE_VAL), 1, size), p = a / unit, q = b / unit;
  return where(origin, 0, p / where(origin, 1, p * p + q * q) / unit);
}

// g times the partial derivative with respect to operand k.
Array partial(Op op, size_t k, const Site& site, const Array& g) {
  const Array none;
  const Array &a = site.inputs[0], &b = site.inputs[site.inputs.size() > 1], &y = site.outputs[0];
  switch (op) {
#define FRAZIL_PICK_1(da) da
#define FRAZIL_PICK_2(da, db) k == 0 ? Array(da) : Array(db)
#define FRAZIL_PICK_3(da, db, dc) k == 0 ? Array(da) : k == 1 ? Array(db) : Array(dc)
#define FRAZIL_ROW(Enumerator, name, arity, kinds, result, cost, expression, ...) \
  case Op::Enumerator:                                                            \
    return FRAZIL_PICK_##arity(__VA_ARGS__);
    FRAZIL_ELEMENTWISE_OPS(FRAZIL_ROW)
#undef FRAZIL_ROW
  }
  return none;
}

// The casts take the real part where an op goes between real and complex.
class Apply final : public Pointwise {
 public:
  explicit Apply(Op op) : Pointwise(info_of(op).name, Role::Elementwise), op_(op) {}
  Instruction instruction() const override { return {Instruction::Apply, op_}; }

  Arrays vjp(const Site& site, const Arrays& g, const Mask& wanted) const override {
    Arrays found(wanted.size());
    for (size_t k = 0; k < wanted.size(); ++k) {
      if (wanted[k]) found[k] = partial(op_, k, site, g[0]);
      if (found[k]) found[k] = astype(found[k], site.inputs[k].dtype());
    }
    return found;
  }

  Arrays jvp(const Site& site, const Arrays& g) const override {
    Array total;
    for (size_t k = 0; k < g.size(); ++k) {
      if (g[k]) total = add_present(total, partial(op_, k, site, g[k]));
    }
    return {total ? astype(total, site.outputs[0].dtype()) : total};
  }

 private:
  Op op_;
};

const PrimitivePtr& primitive_of(Op op) {
  static const auto* const table = [] {
    auto* primitives = new PrimitivePtr[kOpCount];
    for (int i = 0; i < kOpCount; ++i) primitives[i] = std::make_shared<Apply>(static_cast<Op>(i));
    return primitives;
  }();
  return table[static_cast<int>(op)];
}

DType with_number(DType dtype, Kind kind) {
  if (kind == kComplex) return promote_types(dtype, DType::Complex64);
  if (kind == kFloat) return is_kind(dtype, kInexact) ? dtype : DType::Float32;
  return kind != kBool && dtype == DType::Bool ? DType::Int64 : dtype;
}

// A step of one in the bits, since a step in float32 would be rounded away.
Array nextafter_narrow(const Array& a, const Array& b) {
  const Array bits = bitcast(a, integer_type(kSigned, size_of(a.dtype())));
  const Array fixed = stop_gradient(a);
  const Array outward = equal(less(a, b), less(0, a));
  const Array least = copysign(bitcast(full(bits.spec(), 1), a.dtype()), stop_gradient(b));
  const Array next =
      where(equal(a, 0), least, bitcast(where(outward, bits + 1, bits - 1), a.dtype()));
  const Array value = where(less(a, b) | less(b, a), next, where(equal(a, b), b, a + b));
  return where(equal(fixed - fixed, 0), stop_gradient(value) - (fixed - a), value);
}

// The cases that the table leaves out because other rows can express them. Null if it is not one.
Array composed(Op op, const Arrays& x) {
  const Array& a = x[0];
  const DType dtype = x.back().dtype();
  if (op == Op::NextAfter && is_narrow(dtype)) return nextafter_narrow(a, x[1]);
  if (is_kind(dtype, kComplex)) {
    const auto parts = [&](const Array& z, auto f) { return make_complex(f(real(z)), f(imag(z))); };
    const auto over = [&](const Array& z, const Operand& d) {
      return parts(z, [&](const Array& part) { return part / d; });
    };
    switch (op) {
      case Op::Sign:
        return where(equal(a, 0), 0, over(a, where(equal(a, 0), 1, abs(a))));
      case Op::Round:
        return parts(a, [](const Array& part) { return round(part); });
      case Op::Rsqrt:
        return 1 / sqrt(a);
      case Op::Sigmoid:
        return 1 / (1 + exp(-a));
      case Op::Log2:
        return over(log(a), std::log(2.0));
      case Op::Log10:
        return over(log(a), std::log(10.0));
      case Op::Log1p: {
        const Array re = real(a), im = imag(a), plain = log(make_complex(1 + re, im));
        const Array small = less(abs(a), 0.5), r = where(small, re, 0), i = where(small, im, 0);
        return make_complex(where(small, 0.5 * log1p(r * (2 + r) + i * i), real(plain)),
                            imag(plain));
      }
      case Op::Expm1: {
        const Array plain = exp(a), small = less(abs(a), 0.5);
        const Array r = where(small, real(a), 0), i = where(small, imag(a), 0), s = sin(0.5 * i);
        // Adding zero turns -0 into the +0 that the standard asks for.
        return make_complex(where(small, expm1(r) * cos(i) - 2 * s * s + 0.0, real(plain) - 1),
                            imag(plain));
      }
      default:
        return {};
    }
  }
  switch (op) {
    case Op::RealPart:
      return a;
    case Op::ImagPart:
      return full(a.spec(), 0);
    case Op::Floor:
    case Op::Ceil:
    case Op::Trunc:
    case Op::Round:
      return is_kind(dtype, kBits) ? a : Array();
    case Op::Invert:
      return dtype == DType::Bool ? equal(a, full(a.spec(), 0)) : Array();
    case Op::Multiply:
      return dtype == DType::Bool ? a & x[1] : Array();
    default:
      return {};
  }
}

// With the operands converted to `spec`.
Array applied(Op op, Spec spec, const Operand* const* operands) {
  const OpInfo& info = info_of(op);
  const int first = op == Op::Where;
  Arrays inputs;
  inputs.reserve(info.arity);
  for (int i = 0; i < info.arity; ++i) {
    const Operand& operand = *operands[i];
    const DType dtype = i < first ? DType::Bool : spec.dtype;
    inputs.push_back(operand.array
                         ? broadcast_to(astype(operand.array, dtype), spec.shape)
                         : make_node(std::make_shared<Source>(info.name, Primitive::Role::Constant,
                                                              scalar_as(info.name, operand, dtype)),
                                     {}, {spec.shape, dtype, spec.device}));
  }
  if (Array result = composed(op, inputs)) return result;
  require_kind(info.name, spec.dtype, info.kinds);
  if (op == Op::Pow && !operands[1]->array && operands[1]->value.imag == 0) {
    const double exponent = operands[1]->value.real;
    require(exponent >= 0 || !is_kind(spec.dtype, kInteger), "pow",
            "an integer tensor has no negative powers; convert it to a float with astype");
    if (exponent == 2) return inputs[0] * inputs[0];
    if (exponent == 3 && is_kind(spec.dtype, kReal)) {
      const Array x = widened(inputs[0]);
      return astype(x * x * x, spec.dtype);
    }
  }
  spec.dtype = result_type(info.result, spec.dtype);
  return make_node(primitive_of(op), std::move(inputs), std::move(spec));
}

}  // namespace

Array elementwise(Op op, const Operand* const* operands) {
  const OpInfo& info = info_of(op);
  const int first = op == Op::Where;  // The first operand that takes part in promotion.
  Spec spec{{}, DType::Bool, {}};
  bool found = false;
  for (int i = 0; i < info.arity; ++i) {
    const Array& array = operands[i]->array;
    if (!array) continue;
    if (!found) {
      spec.shape = array.shape();
      spec.device = array.device();
    } else if (array.shape() != spec.shape) {
      spec.shape = broadcast_shapes(info.name, spec.shape, array.shape());
    }
    found = true;
    if (i >= first) spec.dtype = promote_types(spec.dtype, array.dtype(), info.name);
  }
  require<TypeError>(found, info.name, "needs a tensor among its operands; use asarray");
  for (int i = first; i < info.arity; ++i) {
    if (!operands[i]->array) spec.dtype = with_number(spec.dtype, operands[i]->kind);
  }
  const bool rounds = op == Op::Floor || op == Op::Ceil || op == Op::Trunc || op == Op::Round;
  if ((info.kinds & kFloat) && !(info.kinds & kBits) && is_kind(spec.dtype, kBits) && !rounds) {
    spec.dtype = DType::Float32;
  }
  if (op == Op::MakeComplex) spec.dtype = compute_type(spec.dtype);
  require<TypeError>(op != Op::Philox || spec.dtype == DType::UInt64, info.name,
                     "takes uint64, not ", spec.dtype);

  if (const DType wide = working_type(op, spec.dtype, operands); wide != spec.dtype) {
    const Array y = applied(op, {spec.shape, wide, spec.device}, operands);
    return info.result == Result::Bool ? y : astype(y, spec.dtype);
  }
  return applied(op, std::move(spec), operands);
}

#define FRAZIL_ADDRESSES_1 &a
#define FRAZIL_ADDRESSES_2 &a, &b
#define FRAZIL_ADDRESSES_3 &a, &b, &c
#define FRAZIL_ROW(Enumerator, name, arity, ...)                  \
  Array name(FRAZIL_OPERANDS_##arity) {                           \
    const Operand* const operands[] = {FRAZIL_ADDRESSES_##arity}; \
    return elementwise(Op::Enumerator, operands);                 \
  }
FRAZIL_ELEMENTWISE_OPS(FRAZIL_ROW)
#undef FRAZIL_ROW

Array conj(const Array& x) {
  return is_kind(x.dtype(), kComplex) ? make_complex(real(x), -imag(x)) : x;
}

Array add_present(const Array& a, const Array& b) { return a && b ? a + b : a ? a : b; }

Array full(const Spec& spec, const Operand& number) {
  const Scalar value = scalar_as("full", number, spec.dtype);
  return make_node(std::make_shared<Source>("full", Primitive::Role::Constant, value), {}, spec);
}

Array iota(const Shape& shape, Device device) {
  return make_node(std::make_shared<Source>("arange", Primitive::Role::Index), {},
                   {shape, DType::Int64, device});
}

Array iota_along(const Shape& shape, int axis, Device device) {
  return broadcast_to(iota(with_extent(Shape(shape.size(), 1), axis, shape[axis]), device), shape);
}

Array astype(const Array& x, DType dtype) {
  static const PrimitivePtr& cast = immortal<Cast>();
  return x.dtype() == dtype ? x : make_node(cast, {x}, {x.shape(), dtype, x.device()});
}

Array widened(const Array& x) { return astype(x, compute_type(x.dtype())); }

Array to_device(const Array& x, Device device) {
  if (x.device() == device) return x;
  backend_of(device);
  return make_node(std::make_shared<Transfer>(x.device(), device), {x},
                   {x.shape(), x.dtype(), device});
}

Array identity(const Array& x) {
  static const PrimitivePtr& primitive = immortal<Identity>("identity", true);
  return make_node(primitive, {x}, x.spec());
}

Array stop_gradient(const Array& x) { return make_node(kStopGradient, {x}, x.spec()); }

bool is_stop_gradient(const Node& node) { return node.primitive == kStopGradient; }

}  // namespace frazil::tensor
