// Generates a sample source of each kind of kernel, so that a machine with no GPU can check that
// they compile.
#include <set>

#include "cuda/api.h"
#include "cuda/codegen/generated.h"
#include "cuda/codegen/source.h"

namespace frazil::tensor::cuda {
namespace {

// Keeps each launch's source in place of running it. Its buffers have no memory.
class SourceCollector final : public GeneratedKernels {
 public:
  std::shared_ptr<Buffer> allocate_bytes(size_t) override { return std::make_shared<Buffer>(); }
  void upload(void*, const void*, size_t) override {}
  void download(void*, const void*, size_t) override {}

  std::set<std::string> sources;

 private:
  void launch(const Launch& launch) override { sources.insert(source_of(launch)); }
};

// Every op that takes `dtype`, and every cast from it, as the outputs of two kernels.
void collect_ops(SourceCollector& collector, DType dtype) {
  ProgramWriter writer;
  std::vector<int>& results = writer.program.results;
  const int x = writer.load(0, dtype), y = writer.constant({}, dtype);
  const int condition = writer.apply(Op::Equal, DType::Bool, x, y);
  results.push_back(writer.add({Instruction::Index, {}, DType::Int64, {1}}));
  for (int i = 0; i < kOpCount; ++i) {
    if (!is_kind(dtype, kOps[i].kinds)) continue;
    const int first = Op(i) == Op::Where ? condition : x;
    results.push_back(writer.apply(Op(i), result_type(kOps[i].result, dtype), first, y, x));
  }
  for (int i = 0; i < kDTypeCount; ++i) {
    results.push_back(writer.add({Instruction::Cast, {}, DType(i), {x}}));
  }
  const std::vector<int> all = results;
  const auto middle = all.begin() + all.size() / 2;
  for (const auto& half : {std::vector(all.begin(), middle), std::vector(middle, all.end())}) {
    results = half;
    Map map{writer.program, {collector.empty({3}, dtype), counter({3}, {1})}, {}};
    for (int result : results) {
      map.outputs.push_back(collector.empty({3}, writer.program.code[result].dtype));
    }
    collector.run(map);
  }
}

void collect_templates(SourceCollector& collector, DType dtype, const Shape& shape) {
  const View x = collector.empty(shape, dtype), y = collector.empty(shape, dtype);
  const View indices = repeated(collector.empty({shape[0], 1}, DType::Int64), shape);
  const bool number = is_kind(dtype, kNumber), ordered = is_kind(dtype, kOrdered);
  ProgramWriter identity;
  identity.program.results = {identity.load(0, dtype)};
  const auto reduce = [&](Reduction reduction, int axis, DType output) {
    collector.run(Reduce{identity.program,
                         reduction,
                         shape,
                         {axis},
                         {x},
                         collector.empty({shape[1 - axis]}, output)});
  };
  collector.copy(x, y);
  collector.copy(x, collector.empty(shape, dtype, {1, 0}));
  reduce(number ? Reduction::Sum : Reduction::Min, 0, dtype);
  reduce(ordered ? Reduction::Max : Reduction::Prod, 1, dtype);
  if (ordered) reduce(Reduction::ArgMin, 1, DType::Int64);
  if (number) collector.run(Scan{Reduction::Sum, 1, x, y});
  if (ordered) collector.run(ArgSort{1, true, x, collector.empty(shape, DType::Int64)});
  if (ordered) collector.run(ArgSort{1, true, x, collector.empty({shape[0], 3}, DType::Int64), 3});
  Matmul product{x, permuted(y, {1, 0}), {}, {nullptr, 0, {shape[0], shape[0]}, {}, dtype}};
  if (is_kind(dtype, kInteger)) collector.try_integer_product(product);
  Search search{true, collector.empty({9}, dtype), x, collector.empty(shape, DType::Int64)};
  if (ordered) collector.try_run(search);
  collector.run(Gather{0, x, indices, y});
  collector.restore(Gather{0, x, indices, y}, collector.empty({}, DType::Bool));
  collector.run(Scatter{number ? Combine::Add : Combine::Set, 0, indices, x, y});
  collector.run(Scatter{Combine::Set, 1, collector.empty(shape, DType::Int64), x, y});
  if (is_kind(dtype, kInteger)) {
    collector.run(Scatter{Combine::Multiply, 0, indices, x, y});
    collector.run(Scatter{Combine::Add, 0, indices, x, collector.empty({1, shape[1]}, dtype),
                          collector.empty({}, DType::Bool)});
  }
  if (dtype == DType::BFloat16) {
    collector.run(Scatter{Combine::Set, 0, indices, x, y, collector.empty({}, DType::Bool)});
  }
}

// Distances from the row's spread, which takes two stages, and their sums over short rows.
void collect_rows(SourceCollector& collector, DType dtype, const Shape& shape) {
  ProgramWriter writer;
  const int x = writer.add({Instruction::Cast, {}, compute_type(dtype), {writer.load(0, dtype)}});
  const int spread = writer.reduce(Reduction::Spread, compute_type(dtype), x);
  const int distance = writer.apply(Op::Subtract, compute_type(dtype), x, spread);
  writer.program.results = {writer.add({Instruction::Cast, {}, dtype, {distance}}), spread,
                            distance};
  Backend& backend = collector;
  backend.try_run(
      Fused{writer.program,
            shape,
            {1},
            {collector.empty(shape, dtype)},
            {collector.empty(shape, dtype), collector.empty({shape[0], 1}, compute_type(dtype)),
             collector.empty({1, shape[1]}, compute_type(dtype))},
            {Fused::Full, Fused::Row, Fused::Across}});
}

void collect_resampling(SourceCollector& collector, DType dtype) {
  for (auto pass : {Resample::Forward, Resample::SourceGradient, Resample::WeightGradient}) {
    Resample kernel{pass,
                    2,
                    collector.empty({8, 4, 900}, DType::Int64),
                    collector.empty({8, 24, 900}, dtype),
                    collector.empty({8, 24, 400}, dtype),
                    collector.empty({8, 4, 900}, dtype)};
    collector.try_run(kernel);
  }
}

void collect_depthwise(SourceCollector& collector, DType dtype) {
  for (auto pass :
       {Convolution::Forward, Convolution::InputGradient, Convolution::WeightGradient}) {
    Convolution kernel{pass,
                       {{2, 2}, {2, 2}, {1, 1}, 96},
                       collector.empty({64, 96, 56, 56}, dtype),
                       collector.empty({96, 1, 5, 5}, dtype),
                       collector.empty({64, 96, 28, 28}, dtype)};
    collector.try_depthwise(kernel);
  }
}

void collect_attention(SourceCollector& collector, DType dtype) {
  const View heads = collector.empty({64, 3, 49, 24}, dtype);
  const View bias = collector.empty({1, 3, 49, 49}, dtype);
  Attention forward{1,     false, heads, heads,
                    heads, bias,  heads, collector.empty({64, 3, 49}, DType::Float32)};
  collector.run_short(forward);
  collector.run_short(AttentionGradient{forward, heads, heads, heads, heads, bias});
  forward.bias = collector.empty({64, 1, 49, 49}, dtype);
  forward.seed = collector.empty({}, DType::UInt64);
  collector.run_tiled(forward);
  forward.seed = {}, forward.keep = collector.empty({64, 3, 49, 2}, DType::UInt32);
  collector.run_tiled(AttentionGradient{forward, heads, heads, heads, heads, forward.bias});
}

}  // namespace

std::vector<std::string> example_sources(DType dtype) {
  SourceCollector collector;
  collect_ops(collector, dtype);
  collect_templates(collector, dtype, {512, 2048});
  if (dtype == DType::BFloat16 || dtype == DType::Float64) {
    collect_rows(collector, dtype, {4096, 256});
    collect_rows(collector, dtype, {4096, 50001});
  }
  if (dtype == DType::BFloat16 || dtype == DType::UInt64) {  // The radix sort's two kinds of key.
    const View line = collector.empty({1 << 20}, dtype);
    collector.run(ArgSort{0, false, line, collector.empty(line.shape, DType::Int64)});
  }
  if (dtype == DType::BFloat16) collect_depthwise(collector, dtype);
  if (dtype == DType::BFloat16) collect_attention(collector, dtype);
  if (dtype == DType::Float32) {
    collect_resampling(collector, dtype);
    collect_templates(collector, dtype, {3, 5});
    collect_templates(collector, dtype, {1 << 17, 1 << 16});
  }
  return {collector.sources.begin(), collector.sources.end()};
}

}  // namespace frazil::tensor::cuda
