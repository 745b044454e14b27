// Plans the launches of the Resample kernel and its two gradients.
#include <algorithm>
#include <numeric>

#include "cuda/codegen/generated.h"
#include "cuda/codegen/source.h"

namespace frazil::tensor::cuda {
namespace {

constexpr int64_t kLongestSum = 256;   // that one thread adds up
constexpr int64_t kSmallTable = 4096;  // terms, and as many elements of the source

// The terms of each element along an axis, as views of the shape (tables, terms, elements).
struct Terms {
  View places, weights;
  View starts;  // see device/resample.cuh; absent if all elements have all the terms
};

// The first term of each element of `shape`.
View spread(const View& table, const Shape& shape, int axis) {
  Strides strides(shape.size());
  strides[0] = table.shape[0] > 1 ? table.strides[0] : 0;
  strides[axis] = table.strides[2];
  return {table.buffer, table.offset, shape, strides, table.dtype};
}

View flat(const View& dense) {
  return {dense.buffer, dense.offset, {dense.size()}, {1}, dense.dtype};
}

View with_one_more_axis(View view) {
  view.shape.push_back(1);
  view.strides.push_back(0);
  return view;
}

View as_terms(const View& list) {
  return {list.buffer, 0, {1, list.size(), 1}, {0, 1, 0}, list.dtype};
}

// A table for each sample may read anywhere, as a grid does. A large input is then copied with the
// lines that share a table side by side, so that each read is of neighbours.
View side_by_side(Backend& backend, const View& input, const Resample& kernel) {
  const int64_t tables = kernel.places.shape[0],
                lines = input.size() / tables / input.shape[kernel.axis];
  const bool repays = tables > 1 && lines >= 16 && input.size() >= 1 << 20 &&
                      kernel.result.size() * kernel.places.shape[1] >= 2 * input.size();
  if (!repays) return input;
  Axes order(input.rank());
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin() + 1, order.begin() + kernel.axis, order.begin() + kernel.axis + 1);
  return backend.dense(input, order);
}

// Sorts the terms by the place that they read, which lists those of each element of the source.
Terms transposed(Backend& backend, const Resample& kernel) {
  const Shape& shape = kernel.places.shape;
  const int64_t extent = kernel.source.shape[kernel.axis], slots = shape[0] * (extent + 1);
  const DType key_type = slots <= INT32_MAX ? DType::Int32 : DType::Int64;

  // Each table has one more slot, for the places that are out of range.
  ProgramWriter keying;
  const int place = keying.apply(Op::Minimum, DType::UInt64,
                                 keying.cast(keying.load(0, DType::Int64), DType::UInt64),
                                 keying.constant({extent}, DType::UInt64));
  keying.program.results = {keying.apply(Op::Add, key_type, keying.cast(place, key_type),
                                         keying.cast(keying.index(1), key_type))};
  const View keys = backend.empty(shape, key_type);
  backend.run(Map{keying.program, {kernel.places, counter(shape, {extent + 1, 0, 0})}, {keys}});
  const View order = backend.empty({keys.size()}, DType::Int64);
  backend.run(ArgSort{0, false, flat(keys), order});
  const auto sorted = [&](const View& values) {
    const View found = backend.empty(order.shape, values.dtype);
    backend.run(Gather{0, flat(backend.dense(values)), order, found});
    return found;
  };

  ProgramWriter counting;
  counting.program.results = {counting.cast(counting.index(0), key_type)};
  const Shape table{shape[0], 1, extent + 1};
  Search starts{
      false, sorted(keys), backend.empty(table, key_type), {nullptr, 0, table, {}, DType::Int64}};
  backend.run(Map{counting.program, {counter(table, dense_strides(table))}, {starts.values}});
  backend.try_run(starts);

  const View weights = sorted(kernel.weights);
  ProgramWriter readers;
  readers.program.results = {readers.apply(Op::Remainder, DType::Int64,
                                           readers.load(0, DType::Int64),
                                           readers.constant({shape[2]}, DType::Int64))};
  backend.run(Map{readers.program, {order}, {order}});
  return {as_terms(order), as_terms(weights), starts.output};
}

// The same lists by device/resample_terms.cuh, whose launch this returns.
Launch plan_listing(Backend& backend, const Resample& kernel, Terms& terms) {
  const Shape& table = kernel.places.shape;
  const int64_t extent = kernel.source.shape[kernel.axis];
  terms = {as_terms(backend.empty(table, DType::Int64)),
           as_terms(backend.empty(table, kernel.weights.dtype)),
           backend.empty({table[0], 1, extent + 1}, DType::Int64)};
  const Shape shape{table[0], table[1], table[2], extent + 1};
  Launch listing(kResampleTerms,
                 {{with_one_more_axis(kernel.places), Operand::Read},
                  {with_one_more_axis(kernel.weights), Operand::Read},
                  {everywhere(terms.places, shape), Operand::Write},
                  {everywhere(terms.weights, shape), Operand::Write},
                  {everywhere(terms.starts, shape), Operand::Write},
                  {counter(shape, {0, 0, 0, 1}), Operand::Read},
                  {counter(shape, {0, 0, 1, 0}), Operand::Read}},
                 element_count(shape));
  const Loop elements(shape, {0, 3}, listing.operands), all(shape, {1, 2}, listing.operands);
  listing.add_operands(elements, 1, &all);
  listing.add_loop("Elements", elements);
  listing.add_loop("Terms", all);
  listing.set_type("Element", type_name(kernel.weights.dtype));
  listing.add({extent});
  listing.blocks = ceil_div(elements.count(), kWarps);
  return listing;
}

}  // namespace

bool GeneratedKernels::try_run(Resample& kernel) {
  if (kernel.pass == Resample::WeightGradient) return try_resample_weights(kernel);
  const bool forward = kernel.pass == Resample::Forward;
  const int axis = kernel.axis;
  View& output = forward ? kernel.result : kernel.source;
  const Shape& shape = output.shape;
  const int64_t taps = kernel.places.shape[1];
  if (taps * kernel.places.shape[2] > kLongestSum * shape[axis]) return false;
  Terms terms{kernel.places, kernel.weights, {}};
  const bool small = taps * kernel.places.shape[2] <= kSmallTable &&
                     shape[axis] <= kSmallTable * kSmallTable / kernel.places.size();
  if (!forward && small) launch(plan_listing(*this, kernel, terms));
  if (!forward && !small) terms = transposed(*this, kernel);
  const View input = side_by_side(*this, forward ? kernel.source : kernel.result, kernel);
  Axes order = memory_order(input);
  if (!is_dense(input, order)) std::sort(order.begin(), order.end());
  allocate(output, order);

  Launch resample(
      kResample,
      {{output, Operand::Write},
       {input, Operand::Read},
       {spread(terms.places, shape, axis), Operand::Read},
       {spread(terms.weights, shape, axis), Operand::Read},
       {forward ? counter(shape, Strides(shape.size())) : spread(terms.starts, shape, axis),
        Operand::Read}},
      std::max({output.size(), Operand(terms.places, Operand::Read).reach,
                Operand(terms.weights, Operand::Read).reach}));
  const int bytes = size_of(input.dtype);
  resample.operands[1].strides[axis] = 0;
  if (input.strides[axis] * bytes % 16 != 0) resample.operands[1].vector_bytes = 0;
  Loop loop(shape, order, resample.operands);
  const int width = resample.width_sharing(loop, {2, 3, 4});
  const int unroll = resample.unroll_for(width * bytes);
  resample.add_operands(loop, width);
  resample.add_loop("Elements", loop);
  resample.set_type("Element", type_name(input.dtype));
  resample.set("kUnroll", unroll);
  resample.set("kListed", !forward);
  resample.add({input.shape[axis], input.strides[axis], taps, terms.places.strides[1],
                terms.weights.strides[1]});
  resample.blocks = ceil_div(loop.count(), kThreads * width * unroll);
  launch(resample);
  return true;
}

bool GeneratedKernels::try_resample_weights(Resample& kernel) {
  const int axis = kernel.axis, rank = kernel.result.rank();
  const Shape& table = kernel.places.shape;
  if (kernel.result.size() > kLongestSum * table[0] * table[2]) return false;
  allocate(kernel.weights);

  // The taps are one more axis, after the others.
  Shape shape = kernel.result.shape;
  shape.push_back(table[1]);
  const auto of_table = [&](const View& view) {
    View terms = spread(view, shape, axis);
    terms.strides[rank] = view.strides[1];
    return terms;
  };
  Launch gradient(kResampleWeights,
                  {{of_table(kernel.weights), Operand::Write},
                   {of_table(kernel.places), Operand::Read},
                   {with_one_more_axis(kernel.result), Operand::Read},
                   {with_one_more_axis(kernel.source), Operand::Read}},
                  element_count(shape));
  gradient.operands[3].strides[axis] = 0;
  const Axes others = without(traversal_order(kernel.result), axis);
  const bool batched = table[0] > 1;
  const Loop weights(shape, batched ? Axes{0, axis, rank} : Axes{axis, rank}, gradient.operands);
  const Loop lines(shape, batched ? without(others, 0) : others, gradient.operands);
  gradient.add_operands(weights, 1, &lines);
  gradient.add_loop("Weights", weights);
  gradient.add_loop("Lines", lines);
  gradient.set_type("Element", type_name(kernel.result.dtype));
  gradient.add({kernel.source.shape[axis], kernel.source.strides[axis]});
  gradient.blocks = ceil_div(weights.count(), kThreads);
  launch(gradient);
  return true;
}

}  // namespace frazil::tensor::cuda
