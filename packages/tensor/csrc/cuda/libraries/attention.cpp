// Runs attention and its gradient with cuDNN's fused kernels, or with ours, copying operands only
// where their layout requires it.
#include <algorithm>
#include <cmath>
#include <limits>

#include "cuda/libraries/dnn.h"
#include "kernel/attention_bias.h"

namespace frazil::tensor::cuda {
namespace {

// Results are laid out like their inputs, so merging heads back after splitting them costs no copy.
Axes head_order(const View& view) {
  const bool heads_inside = view.shape[1] > 1 && view.strides[1] < view.strides[2];
  return heads_inside ? Axes{0, 2, 1, 3} : Axes{0, 1, 2, 3};
}

// Leaves `view` in place if cuDNN can read it there, as it can a slice of a packed QKV.
dnn::Layout arrange_heads(Backend& backend, View& view) {
  const Axes order = head_order(view);
  bool usable = address_of(view) % 16 == 0 && view.strides[3] == 1;
  for (int axis = 0; axis < 3; ++axis) {
    const int64_t stride = view.strides[axis];
    usable &= view.shape[axis] == 1 || (stride >= view.shape[3] && stride % 8 == 0);
  }
  if (!usable) view = aligned_dense(backend, view, order);
  // An axis of one element may have any stride, but cuDNN checks it like the others.
  dnn::Layout layout{view.shape, view.strides};
  for (int i = 2; i >= 0; --i) {
    const int axis = order[i], inner = order[i + 1];
    if (view.shape[axis] == 1) layout.strides[axis] = layout.strides[inner] * view.shape[inner];
  }
  return layout;
}

// cuDNN has fused attention for 16-bit floats only. A single query is left to the generated
// kernels: it reads each key once anyway, and decoding would build a plan for every new length.
bool suits_cudnn(const Attention& kernel) {
  // Batch and heads become axes of a grid. Past CUDA's limit a plan builds, but does not launch.
  if (std::max(kernel.q.shape[0], kernel.q.shape[1]) > 65535) return false;
  if (!std::isnormal(static_cast<float>(kernel.scale))) return false;
  if (kernel.has_dropout()) return false;
  return size_of(kernel.q.dtype) == 2 && kernel.q.shape[2] > 1 && kernel.k.shape[2] > 1 &&
         kernel.q.shape[3] % 8 == 0 && kernel.v.shape[3] % 8 == 0;
}

// Without a mask cuDNN is 5 to 30% faster, but takes a second to build each new length. So it gets
// only long and round ones, of which a program meets few.
bool prefers_tiles(const Attention& kernel) {
  const auto is_round = [](int64_t length) { return length >= 256 && length % 128 == 0; };
  return kernel.bias.buffer || !is_round(kernel.q.shape[2]) || !is_round(kernel.k.shape[2]) ||
         !suits_cudnn(kernel);
}

// Copies the inputs of `kernel` where need be, and describes what both passes share.
dnn::Attention arrange(Backend& backend, Attention& kernel) {
  dnn::Attention problem{};
  problem.type = dnn_type(kernel.q.dtype).value();
  problem.scale = static_cast<float>(kernel.scale);
  problem.causal = kernel.causal;
  problem.q = arrange_heads(backend, kernel.q);
  problem.k = arrange_heads(backend, kernel.k);
  problem.v = arrange_heads(backend, kernel.v);
  problem.out = dense_layout(kernel.out, head_order(kernel.q));
  if (kernel.bias.buffer) {
    kernel.bias = aligned_dense(backend, unrepeated(kernel.bias, 2), {});
    problem.bias = dense_layout(kernel.bias, {});
    problem.bias_type = dnn_type(kernel.bias.dtype).value();
  }
  return problem;
}

// How many keys of each row have kAbsorbingBias, as (B, H, L).
View absorbed_keys(Backend& backend, const Attention& kernel) {
  const View& bias = kernel.bias;
  ProgramWriter writer;
  const int entry = writer.cast(writer.load(0, bias.dtype), DType::Float32);
  const int absorbing = writer.constant({0, kAbsorbingBias}, DType::Float32);
  writer.program.results = {
      writer.cast(writer.apply(Op::Equal, DType::Bool, entry, absorbing), DType::Float32)};
  const View counts = backend.empty({bias.shape[0], bias.shape[1], bias.shape[2]}, DType::Float32);
  backend.run(Reduce{writer.program, Reduction::Sum, bias.shape, {3}, {bias}, counts});
  return repeated(counts, kernel.logsumexp.shape);
}

// What cuDNN is to subtract from each row's scores, to make probabilities of them. A row of -inf
// gets zero, as its logsumexp would make exp(-inf + inf). An absorbed row's keys come out as ones.
View row_shifts(Backend& backend, const View& logsumexp, const View& absorbed) {
  constexpr DType kType = DType::Float32;
  ProgramWriter writer;
  const int value = writer.load(0, kType), zero = writer.constant({}, kType);
  const int lowest = writer.constant({0, -std::numeric_limits<double>::infinity()}, kType);
  const int masked = writer.apply(Op::Equal, DType::Bool, value, lowest);
  const int finite = writer.apply(Op::Where, kType, masked, zero, value);
  const int plain = writer.apply(Op::Equal, DType::Bool, writer.load(1, kType), zero);
  writer.program.results = {
      writer.apply(Op::Where, kType, plain, finite, writer.constant({0, kAbsorbingBias}, kType))};
  const View result = backend.empty(logsumexp.shape, kType);
  backend.run(Map{writer.program, {logsumexp, absorbed}, {result}});
  return result;
}

// Every gradient is linear in a row's probabilities times its cotangent. So where those are ones,
// the cotangent is divided in their place.
View shared_among_keys(Backend& backend, const View& d_out, View absorbed, const Axes& order) {
  constexpr DType kType = DType::Float32;
  absorbed.shape = d_out.shape;
  absorbed.strides.push_back(0);
  ProgramWriter writer;
  const int value = writer.cast(writer.load(0, d_out.dtype), kType);
  const int one = writer.constant({0, 1}, kType);
  const int keys = writer.apply(Op::Maximum, kType, writer.load(1, kType), one);
  writer.program.results = {writer.cast(writer.apply(Op::Divide, kType, value, keys), d_out.dtype)};
  const View result = backend.empty(d_out.shape, d_out.dtype, order);
  backend.run(Map{writer.program, {d_out, absorbed}, {result}});
  return result;
}

// Whether q, k and v lie as if side by side in each row of one dense array, as one projection makes
// them. If so, `starts` gets their places in a row. A recording gives each of its inputs a buffer
// of its own, and then they are taken to come in that order.
bool is_packed(const Attention& in, int64_t (&starts)[3]) {
  const View* views[] = {&in.q, &in.k, &in.v};
  const int64_t row = in.q.strides[2], length = in.q.shape[2];
  const int64_t first = std::min({in.q.offset, in.k.offset, in.v.offset});
  const bool shared = in.k.buffer == in.q.buffer && in.v.buffer == in.q.buffer;
  std::vector<std::pair<int64_t, int64_t>> spans;
  for (int i = 0; i < 3; ++i) {
    const View& view = *views[i];
    if (view.shape[2] != length || view.strides[2] != row ||
        (view.shape[1] != 1 && view.strides[1] != view.shape[3]) ||
        (view.shape[0] != 1 && view.strides[0] != length * row)) {
      return false;
    }
    starts[i] = shared ? view.offset - first : i == 0 ? 0 : spans.back().second;
    spans.emplace_back(starts[i], starts[i] + view.shape[1] * view.shape[3]);
  }
  std::sort(spans.begin(), spans.end());
  return spans[0].second == spans[1].first && spans[1].second == spans[2].first &&
         spans[2].second == row;
}

// Gives the gradients the layouts of `in`'s inputs. If those are packed, joining them costs no
// copy.
void allocate_gradients(Backend& backend, const Attention& in, AttentionGradient& kernel) {
  int64_t starts[3] = {};
  const bool packed = is_packed(in, starts);
  const int64_t queries = in.q.shape[2], row = in.q.strides[2];
  const View whole = packed ? backend.empty({in.q.shape[0], queries, row}, in.q.dtype) : View();
  const auto place = [&](View& gradient, const View& like, int64_t start) {
    if (!packed) return backend.allocate(gradient, head_order(like));
    gradient = {
        whole.buffer, start, like.shape, {queries * row, like.shape[3], row, 1}, like.dtype};
  };
  place(kernel.d_q, in.q, starts[0]);
  place(kernel.d_k, in.k, starts[1]);
  place(kernel.d_v, in.v, starts[2]);
  if (kernel.d_bias.rank() != 0) backend.allocate(kernel.d_bias);
}

Attention with_aligned_heads(Backend& backend, Attention kernel) {
  for (View* view : {&kernel.q, &kernel.k, &kernel.v}) arrange_heads(backend, *view);
  return kernel;
}

}  // namespace

bool Dispatcher::try_run(Attention& kernel) {
  if (!kernel.has_dropout() && try_decode(kernel)) return true;
  if (is_short(kernel) || (fits_tiles(kernel) && prefers_tiles(kernel))) {
    allocate(kernel.out, head_order(kernel.q));
    allocate(kernel.logsumexp);
    const Attention in = with_aligned_heads(*this, kernel);
    is_short(kernel) ? run_short(in) : run_tiled(in);
    return true;
  }
  if (!suits_cudnn(kernel)) return false;
  Attention in = kernel;
  const Queue::Lock lock(context.queue);
  Command command(context.dnn().routine(arrange(*this, in)));
  if (!accepts(*command.routine)) return false;

  allocate(kernel.out, head_order(in.q));
  allocate(kernel.logsumexp);
  for (const View* view : {&in.q, &in.k, &in.v}) command.add(*view, false);
  for (const View* view : {&kernel.out, &kernel.logsumexp}) command.add(*view, true);
  command.add(in.bias, false);
  submit(std::move(command));
  return true;
}

bool Dispatcher::try_run(AttentionGradient& kernel) {
  const bool wants_bias = kernel.d_bias.rank() != 0, whole = is_short(kernel.forward);
  if (whole || (fits_tiles(kernel.forward) && prefers_tiles(kernel.forward))) {
    const Attention in = with_aligned_heads(*this, kernel.forward);
    allocate_gradients(*this, in, kernel);
    AttentionGradient aligned = kernel;
    aligned.forward = in;
    arrange_heads(*this, aligned.d_out);
    if (!whole) arrange_heads(*this, aligned.forward.out);
    whole ? run_short(aligned) : run_tiled(aligned);
    return true;
  }
  if (wants_bias || !suits_cudnn(kernel.forward)) return false;
  Attention in = kernel.forward;
  const Queue::Lock lock(context.queue);
  dnn::Attention problem = arrange(*this, in);
  problem.backward = true;
  problem.d_out = problem.out;
  int64_t starts[3] = {};
  const bool packed = is_packed(in, starts);
  problem.dq = packed ? problem.q : dense_layout(in.q, head_order(in.q));
  problem.dk = packed ? problem.k : dense_layout(in.k, head_order(in.k));
  problem.dv = packed ? problem.v : dense_layout(in.v, head_order(in.v));
  // Unless it is told the lengths, cuDNN gives the padding of its last tile of keys a score of
  // zero. Against real scores near -100 that overflows, and the gradients become NaN.
  const int64_t queries = in.q.shape[2], keys = in.k.shape[2];
  problem.explicit_lengths = keys % 128 != 0;
  Command command(context.dnn().routine(problem));
  if (!accepts(*command.routine)) return false;

  const View out = aligned_dense(*this, in.out, head_order(in.q));
  View d_out, stats;
  if (in.bias.buffer) {
    const View absorbed = absorbed_keys(*this, in);
    d_out = shared_among_keys(*this, kernel.d_out, absorbed, head_order(in.q));
    stats = row_shifts(*this, in.logsumexp, absorbed);
  } else {
    d_out = aligned_dense(*this, kernel.d_out, head_order(in.q));
    stats = aligned_dense(*this, in.logsumexp, {});
  }
  View q_lengths, k_lengths;
  if (problem.explicit_lengths) {
    fill(q_lengths = empty({in.q.shape[0]}, DType::Int32), {queries});
    fill(k_lengths = empty({in.q.shape[0]}, DType::Int32), {keys});
  }
  allocate_gradients(*this, in, kernel);
  for (const View& view : {in.q, in.k, in.v, out, stats, in.bias, d_out}) command.add(view, false);
  for (const View* view : {&kernel.d_q, &kernel.d_k, &kernel.d_v}) command.add(*view, true);
  for (const View* view : {&q_lengths, &k_lengths}) command.add(*view, false);
  submit(std::move(command));
  return true;
}

}  // namespace frazil::tensor::cuda
