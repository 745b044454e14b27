// Linear systems and determinants. They carry the matrix beside its LU factors, so that derivatives
// of every order go to the matrix and reuse the one factorisation.
#include <cfloat>
#include <cmath>

#include "ops/linalg/matrices.h"

namespace frazil::tensor::linalg {
namespace {

// The first inputs of the primitives that are built on LU.
enum Input { kMatrix, kPacked, kPermutation, kSign };

Arrays with_factors(const char* op, const Array& a) {
  check_square(op, a);
  const Arrays factors = factor(op, Method::Lu, stop_gradient(a));
  return {a, factors[0], factors[1], factors[2]};
}

// A node of a System, whose inputs are those that describe the matrix and then `given`. Right-hand
// sides that share a matrix become further columns, so that it is never copied.
Array apply_system(PrimitivePtr system, Arrays inputs, const Array& given) {
  const char* op = system->name();
  Shape own = leading(inputs[0].shape(), 2);
  const Shape outer = broadcast_shapes(op, own, leading(given.shape(), 2));
  const int rank = outer.size();
  const int64_t rows = given.shape(-2);
  const Array b = broadcast_to(given, joined(outer, {rows, given.shape(-1)}));

  const Shape aligned = joined(Shape(rank - own.size(), 1), own);
  Axes order, shared;
  int64_t columns = given.shape(-1);
  for (int axis = 0; axis < rank; ++axis) {
    (aligned[axis] == outer[axis] ? order : shared).push_back(axis);
    if (aligned[axis] != outer[axis]) columns *= outer[axis];
  }
  order.push_back(rank);
  order.insert(order.end(), shared.begin(), shared.end());
  order.push_back(rank + 1);
  Axes back(order.size());
  for (size_t i = 0; i < order.size(); ++i) back[order[i]] = i;

  const Array arranged = transpose(b, order);
  const Array merged = reshape(arranged, joined(own, {rows, columns}));
  check_matrices(op, merged);
  if (merged.size() == 0) return b;
  inputs.push_back(merged);
  const Array x = make_node(std::move(system), std::move(inputs), merged.spec());
  return transpose(reshape(x, arranged.shape()), back);
}

// x such that M x = b, where M is made of the first input and b is the last.
class System : public Primitive {
 public:
  using Primitive::Primitive;

  Arrays jvp(const Site& site, const Arrays& g) const override {
    const Array moved = g[0] ? -matmul(oriented(read_part(g[0])), site.outputs[0]) : Array();
    return {apply_system(shared_from_this(), matrix_of(site.inputs), add_present(g.back(), moved))};
  }

  Arrays vjp(const Site& site, const Arrays& g, const Mask& wanted) const override {
    Arrays found(wanted.size());
    found.back() = apply_system(transposed(), matrix_of(site.inputs), g[0]);
    if (wanted[0]) {
      found[0] = read_part(oriented(-matmul(found.back(), matrix_transpose(site.outputs[0]))));
    }
    return found;
  }

  Arrays vmap(const Batch& batch) const override {
    Arrays matrix = matrix_of(batch.inputs);
    bool batched = false;
    for (size_t i = 0; i < matrix.size(); ++i) batched = batched || batch.batched[i];
    for (size_t i = 0; batched && i < matrix.size(); ++i) matrix[i] = batch.full(i);
    return {apply_system(shared_from_this(), std::move(matrix), batch.inputs.back())};
  }

 protected:
  // The system of M^T.
  virtual PrimitivePtr transposed() const = 0;
  // `a` with zeros where M does not depend on it.
  virtual Array read_part(const Array& a) const { return a; }

  bool transposed_ = false;

 private:
  static Arrays matrix_of(const Arrays& inputs) { return {inputs.begin(), inputs.end() - 1}; }
  Array oriented(const Array& a) const { return transposed_ ? matrix_transpose(a) : a; }
};

class Triangular final : public System {
 public:
  Triangular(bool lower, bool unit, bool transposed)
      : System("solve_triangular", Role::Kernel), lower_(lower), unit_(unit) {
    transposed_ = transposed;
  }

  bool replayable() const override { return false; }
  Attributes attributes() const override {
    return {{"lower", lower_}, {"unit_diagonal", unit_}, {"transposed", transposed_}};
  }
  Axes preferred_order(size_t i, const Spec& spec) const override {
    return i == 1 ? column_major(spec.shape.size()) : Axes{};
  }

  bool run(Backend& backend, Views& inputs, Views& outputs) const override {
    const int rank = inputs[0].rank();
    // Read by columns, a row-major matrix is its transpose.
    const bool flip = is_dense(inputs[0]);
    const View a = flip ? inputs[0] : backend.dense(inputs[0], column_major(rank));
    const View& b = outputs[0] = writable(backend, inputs[1], column_major(rank));
    const int rows = b.shape[rank - 2], columns = b.shape[rank - 1];
    const Substitution work{
        lower_ != flip, transposed_ != flip, unit_, b.size() / rows / columns, rows, columns, a, b};
    backend.substitute(work);
    return true;
  }

 private:
  PrimitivePtr transposed() const override {
    return std::make_shared<Triangular>(lower_, unit_, !transposed_);
  }
  Array read_part(const Array& a) const override {
    return lower_ ? tril(a, -unit_) : triu(a, unit_);
  }

  bool lower_, unit_;
};

Array substitute(const Array& packed, const Array& permutation, const Array& b, bool transposed) {
  const auto step = [&](bool lower, const Array& x) {
    return apply_system(std::make_shared<Triangular>(lower, lower, transposed), {packed}, x);
  };
  Array x;
  if (transposed) {
    const Array y = step(true, step(false, b));
    x = scatter(Combine::Set, full(y.spec(), 0), broadcast_to(as_column(permutation), y.shape()), y,
                y.rank() - 2);
  } else {
    x = step(false, step(true, take_rows(b, permutation)));
  }
  const Array pivots = magnitude(diagonal(packed));
  return or_nan(reduce(Reduction::Min, less(0, pivots) & less(pivots, HUGE_VAL), {-1}), x);
}

class General final : public System {
 public:
  explicit General(bool transposed) : System("solve", Role::Composite) { transposed_ = transposed; }

  Attributes attributes() const override { return {{"transposed", transposed_}}; }

  Arrays decompose(const Arrays& in, const Specs&) const override {
    return {substitute(in[kPacked], in[kPermutation], in.back(), transposed_)};
  }

 private:
  PrimitivePtr transposed() const override { return std::make_shared<General>(!transposed_); }
};

Array inverse(const Arrays& in) {
  return apply_system(std::make_shared<General>(false), in, identity_like(in[kMatrix].spec()));
}

Array trace_of_product(const Array& a, const Array& b) {
  return sum(matrix_transpose(a) * b, {-2, -1});
}

Arrays sign_and_log(const Array& pivots, const Array& parity) {
  Array unit = reduce(Reduction::Prod, sign(pivots), {-1}) * astype(parity, pivots.dtype());
  if (is_kind(unit.dtype(), kComplex)) unit = sign(unit);  // Rounding has moved it off the circle.
  return {unit + 0.0, sum(log(abs(pivots)), {-1})};
}

// The plain product, which is exact where it can be, unless a partial product might leave the
// range.
Array product_of(const Array& narrow, const Array& parity) {
  const DType dtype = narrow.dtype();
  const Array pivots = astype(narrow, promote_types(dtype, DType::Float64));
  const Arrays parts = sign_and_log(pivots, parity);
  const Array plain = reduce(Reduction::Prod, pivots, {-1}) * astype(parity, pivots.dtype());
  const Array safe = less(sum(abs(log(abs(pivots))), {-1}), 700);
  return astype(where(safe, plain, parts[0] * exp(parts[1])), dtype);
}

// The adjugate's derivative along a direction, the last input. By way of the inverse it would be
// a difference of terms that grow without bound near a singular matrix, so it takes the SVD.
class AdjugateTangent final : public MatrixPrimitive {
 public:
  AdjugateTangent() : MatrixPrimitive("adjugate_tangent", Role::Composite) {}

  Arrays decompose(const Arrays& in, const Specs& specs) const override {
    const Arrays svd = factor("a derivative", Method::Svd, in[kMatrix]);
    const Array s = astype(svd[0], DType::Float64), uh = adjoint(svd[1]), v = adjoint(svd[2]);
    const Array x = matmul(uh, matmul(in.back(), v)), on_diagonal = equal(offsets(x), 0);
    // The sum of all the terms but the i-th and the j-th.
    const auto of_others = [&](const Array& terms) {
      return extended(sum(terms, {-1}), x.rank()) - as_row(terms) - as_column(terms);
    };
    const Array zeros = of_others(astype(equal(s, 0), DType::Float64));
    const Array logarithm = of_others(log(where(equal(s, 0), 1, s)));
    const Array minors =
        astype(where(on_diagonal | less(0.5, zeros), 0, exp(logarithm)), x.dtype());
    const Array tangent =
        where(on_diagonal, sum(minors * as_row(diagonal(x)), {-1}, true), -minors * x);
    const Array phase = sign(det(matmul(svd[1], svd[2])));
    return {extended(phase, specs[0].shape.size()) * matmul(v, matmul(tangent, uh))};
  }

  Arrays jvp(const Site& site, const Arrays& g) const override {
    return {add_present(g[0] ? third_derivative(site, g[0]) : Array(),
                        g.back() ? along(site, g.back()) : Array())};
  }

  // The determinant's derivatives are symmetric in their directions.
  Arrays vjp(const Site& site, const Arrays& g, const Mask& wanted) const override {
    const Array direction = matrix_transpose(g[0]);
    Arrays found(wanted.size());
    if (wanted[0]) found[0] = matrix_transpose(third_derivative(site, direction));
    if (wanted.back()) found.back() = matrix_transpose(along(site, direction));
    return found;
  }

 private:
  Array along(const Site& site, const Array& direction) const {
    Arrays inputs = site.inputs;
    inputs.back() = direction;
    return make_node(shared_from_this(), std::move(inputs), direction.spec());
  }

  // NaN for a singular matrix.
  Array third_derivative(const Site& site, const Array& h) const {
    const Array &g = site.inputs.back(),
                inv = inverse({site.inputs.begin(), site.inputs.end() - 1});
    const Array adjugate = extended(det(site.inputs[kMatrix]), inv.rank()) * inv;
    const Array moved = along(site, h), turned = matmul(inv, matmul(h, inv));
    return extended(trace_of_product(inv, g), inv.rank()) * moved - matmul(moved, matmul(g, inv)) -
           extended(trace_of_product(turned, g), inv.rank()) * adjugate +
           matmul(adjugate, matmul(g, turned));
  }
};

// det(A) A^-1, which is a polynomial in A and so is defined for singular matrices too. Moving a
// zero pivot by a rounding error changes it no more than the factorisation's own errors do.
class Adjugate final : public MatrixPrimitive {
 public:
  Adjugate() : MatrixPrimitive("adjugate", Role::Composite) {}

  Arrays decompose(const Arrays& in, const Specs& specs) const override {
    const Array largest = reduce(Reduction::Max, magnitude(triu(in[kPacked])), {-2, -1}, true);
    const Array nudge = (is_double(specs[0].dtype) ? DBL_EPSILON : FLT_EPSILON) *
                        where(equal(largest, 0), 1, largest);
    const Array packed =
        where(equal(offsets(in[kPacked]), 0) & equal(in[kPacked], 0), nudge, in[kPacked]);
    const Array scale = extended(product_of(diagonal(packed), in[kSign]), packed.rank());
    const Array found =
        scale * substitute(packed, in[kPermutation], identity_like(specs[0]), false);
    // A zero matrix has no scale by which a nudge would be small.
    return {packed.shape(-1) == 1 ? found : where(equal(largest, 0), 0, found)};
  }

  Arrays jvp(const Site& site, const Arrays& g) const override {
    Arrays inputs = site.inputs;
    inputs.push_back(g[0]);
    return {make_node(std::make_shared<AdjugateTangent>(), std::move(inputs), g[0].spec())};
  }
};

class Determinant final : public MatrixPrimitive {
 public:
  explicit Determinant(bool logarithm)
      : MatrixPrimitive(logarithm ? "slogdet" : "det", Role::Composite), logarithm_(logarithm) {}

  Arrays decompose(const Arrays& in, const Specs&) const override {
    const Array pivots = diagonal(in[kPacked]);
    return logarithm_ ? sign_and_log(pivots, in[kSign]) : Arrays{product_of(pivots, in[kSign])};
  }

  Arrays jvp(const Site& site, const Arrays& g) const override {
    if (g[0].size() == 0) return {};
    if (!logarithm_) {
      return {trace_of_product(make_node(std::make_shared<Adjugate>(), site.inputs, g[0].spec()),
                               g[0])};
    }
    const Array change = trace_of_product(inverse(site.inputs), g[0]);
    if (is_kind(change.dtype(), kFloat)) return {{}, change};
    return {times_i(imag(change)) * site.outputs[0], real(change)};
  }

 private:
  bool logarithm_;
};

void check_system(const char* op, const Array& a, const Array& b) {
  check_square(op, a);
  check_matrices(op, b);
  require<TypeError>(a.dtype() == b.dtype(), op, "the dtypes ", a.dtype(), " and ", b.dtype(),
                     " differ");
  require(a.shape(-1) == b.shape(-2), op, "a matrix of shape ", a.shape(),
          " needs a right-hand side with ", a.shape(-1), " rows, got shape ", b.shape());
}

}  // namespace

Array solve(const Array& a, const Array& b) {
  check_system("solve", a, b);
  return apply_system(std::make_shared<General>(false), with_factors("solve", a), b);
}

Array solve_triangular(const Array& a, const Array& b, bool lower, bool unit_diagonal) {
  check_system("solve_triangular", a, b);
  return apply_system(std::make_shared<Triangular>(lower, unit_diagonal, false), {a}, b);
}

Array inv(const Array& a) { return inverse(with_factors("inv", a)); }

Array det(const Array& a) {
  const Arrays inputs = with_factors("det", a);
  return make_node(std::make_shared<Determinant>(false), inputs,
                   {leading(a.shape(), 2), a.dtype(), a.device()});
}

Arrays slogdet(const Array& a) {
  const Arrays inputs = with_factors("slogdet", a);
  const Shape outer = leading(a.shape(), 2);
  return make_nodes(std::make_shared<Determinant>(true), inputs,
                    {{outer, a.dtype(), a.device()}, {outer, real_type(a.dtype()), a.device()}});
}

}  // namespace frazil::tensor::linalg
