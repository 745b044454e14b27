// Convolution and attention through cuDNN: the layouts that it is given, and its cached plans.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <limits>

#include "cuda/disk_cache.h"
#include "cuda/dnn_graph.h"
#include "cuda/gpu.h"
#include "frazil/cuda/library.h"

namespace frazil::tensor::cuda {
namespace {

constexpr size_t kMaxPlans = 2048;
// Most convolution plans are built faster than a file is read; attention takes most of a second.
constexpr std::chrono::milliseconds kWorthSaving{30};
// Raise this when dnn_graph.cpp makes another graph of the same problem.
constexpr int kPlanFormat = 2;

const Axes kChannelsLast = {0, 2, 3, 1};

dnn::Type type_of(DType dtype) {
  return dtype == DType::Float16    ? dnn::Type::Float16
         : dtype == DType::BFloat16 ? dnn::Type::BFloat16
                                    : dnn::Type::Float32;
}

dnn::Layout dense_layout(const View& view, const Axes& order) {
  return {view.shape, dense_strides(view.shape, order)};
}

void describe(std::string& key, const std::vector<int64_t>& numbers) {
  for (int64_t number : numbers) key += std::to_string(number) + ",";
  key += ";";
}

void describe(std::string& key, std::initializer_list<const dnn::Layout*> layouts) {
  for (const dnn::Layout* layout : layouts) {
    describe(key, layout->dims);
    describe(key, layout->strides);
  }
}

std::string key_of(const dnn::Convolution& p) {
  std::string key = "convolution ";
  describe(key, {int64_t(p.pass), int64_t(p.type)});
  describe(key, {&p.x, &p.w, &p.y});
  for (const auto* numbers : {&p.padding, &p.stride, &p.dilation}) describe(key, *numbers);
  return key;
}

std::string key_of(const dnn::Attention& p) {
  int32_t scale_bits;
  std::memcpy(&scale_bits, &p.scale, sizeof scale_bits);
  std::string key = "attention ";
  describe(key, {p.backward, int64_t(p.type), scale_bits, p.causal, p.explicit_lengths,
                 p.keep.has_value()});
  describe(key, {&p.q, &p.k, &p.v, &p.out, &p.d_out, &p.dq, &p.dk, &p.dv});
  if (p.bias) describe(key, {&*p.bias});
  return key;
}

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
  return size_of(kernel.q.dtype) == 2 && kernel.q.shape[2] > 1 && kernel.k.shape[2] > 1 &&
         kernel.q.shape[3] % 8 == 0 && kernel.v.shape[3] % 8 == 0;
}

// Copies the inputs of `kernel` where need be, and describes what both passes share.
dnn::Attention arrange(Backend& backend, Attention& kernel, View& keep) {
  dnn::Attention problem{};
  problem.type = type_of(kernel.q.dtype);
  problem.scale = static_cast<float>(kernel.scale);
  problem.causal = kernel.causal;
  problem.q = arrange_heads(backend, kernel.q);
  problem.k = arrange_heads(backend, kernel.k);
  problem.v = arrange_heads(backend, kernel.v);
  problem.out = dense_layout(kernel.out, head_order(kernel.q));
  if (kernel.bias.buffer) {
    kernel.bias = aligned_dense(backend, unrepeated(kernel.bias, 2), {});
    problem.bias = dense_layout(kernel.bias, {});
  }
  if (keep.buffer) {
    keep = aligned_dense(backend, keep, {});
    problem.keep = dense_layout(keep, {});
  }
  return problem;
}

// A row that is masked whole has a logsumexp of -inf, from which cuDNN would make exp(-inf + inf).
// With zero there, its probabilities come out as zeros.
View finite_logsumexp(Backend& backend, const View& logsumexp) {
  constexpr DType kType = DType::Float32;
  ProgramWriter writer;
  const int value = writer.load(0, kType);
  const int lowest = writer.constant({0, -std::numeric_limits<double>::infinity()}, kType);
  const int masked = writer.apply(Op::Equal, DType::Bool, value, lowest);
  writer.program.results = {
      writer.apply(Op::Where, kType, masked, writer.constant({}, kType), value)};
  const View result = backend.empty(logsumexp.shape, kType);
  backend.run(Map{writer.program, {logsumexp}, {result}});
  return result;
}

std::vector<void*> pointers(std::initializer_list<const View*> views) {
  std::vector<void*> result;
  for (const View* view : views) result.push_back(reinterpret_cast<void*>(address_of(*view)));
  return result;
}

}  // namespace

class Dnn {
 public:
  explicit Dnn(int device) : handle_(::frazil::cuda::open_library(FRAZIL_SONAME_cudnn)) {
    check(cudaStreamCreateWithFlags(&idle_stream_, cudaStreamNonBlocking), "creating a stream");
    cudaDeviceProp properties;
    check(cudaGetDeviceProperties(&properties, device), "a GPU query");
    platform_ = "cudnn " + handle_.version() + " format " + std::to_string(kPlanFormat) + " on " +
                properties.name + " x" + std::to_string(properties.multiProcessorCount) + "\n";
  }

  // Null if cuDNN has no engine for the problem.
  template <class Problem>
  std::shared_ptr<const dnn::Plan> plan(const Problem& problem) {
    const std::string key = key_of(problem);
    if (const auto found = plans_.find(key); found != plans_.end()) return found->second;
    if (plans_.size() >= kMaxPlans) {
      // A plan owns its kernel, which may still be running.
      check(cudaDeviceSynchronize(), "work on the GPU");
      plans_.clear();
    }
    handle_.set_stream(idle_stream_);
    auto plan = restore(key);
    if (!plan) plan = build(key, problem);
    return plans_[key] = plan;
  }

  // The call to submit for one run of `plan`.
  auto bind(std::shared_ptr<const dnn::Plan> plan, std::vector<void*> pointers) {
    return [this, plan, pointers](cudaStream_t stream, void* workspace) {
      handle_.set_stream(stream);
      plan->run(handle_, pointers, workspace);
    };
  }

 private:
  std::shared_ptr<const dnn::Plan> restore(const std::string& key) {
    const auto saved = DiskCache::shared().load(platform_ + key);
    try {
      return saved ? std::make_shared<dnn::Plan>(handle_, *saved) : nullptr;
    } catch (const std::exception&) {
      return nullptr;  // Building it again either works or gives the real error.
    }
  }

  template <class Problem>
  std::shared_ptr<const dnn::Plan> build(const std::string& key, const Problem& problem) {
    const auto start = std::chrono::steady_clock::now();
    std::shared_ptr<const dnn::Plan> plan;
    try {
      plan = std::make_shared<dnn::Plan>(handle_, problem);
    } catch (const dnn::Unsupported& reason) {
      if (std::getenv("FRAZIL_LOG_CUDNN")) {
        std::fprintf(stderr, "frazil: cuDNN declined %s: %s\n", key.c_str(), reason.what());
      }
      return nullptr;
    }
    if (std::chrono::steady_clock::now() - start > kWorthSaving) {
      if (const auto saved = plan->save()) DiskCache::shared().store(platform_ + key, *saved);
    }
    return plan;
  }

  dnn::Handle handle_;
  cudaStream_t idle_stream_;
  std::string platform_;
  std::unordered_map<std::string, std::shared_ptr<const dnn::Plan>> plans_;
};

Dnn& Gpu::dnn() {
  if (!dnn_) dnn_ = std::make_shared<Dnn>(queue_.device());
  return *dnn_;
}

bool Gpu::try_run(Convolution& kernel) {
  View& output = kernel.output();
  if (output.dtype == DType::Float64) return false;
  // Tensor cores want channels last. The float32 kernels are at home in either layout.
  const View& image = kernel.pass == Convolution::InputGradient ? kernel.y : kernel.x;
  const bool channels_last =
      size_of(output.dtype) == 2 || (is_dense(image, kChannelsLast) && !is_dense(image));
  const Axes order = channels_last ? kChannelsLast : Axes{};
  const auto pair = [](const int64_t* values) { return std::vector<int64_t>(values, values + 2); };
  using Pass = dnn::Convolution::Pass;
  const dnn::Convolution problem{kernel.pass == Convolution::Forward         ? Pass::Forward
                                 : kernel.pass == Convolution::InputGradient ? Pass::InputGradient
                                                                             : Pass::WeightGradient,
                                 type_of(output.dtype),
                                 dense_layout(kernel.x, order),
                                 dense_layout(kernel.w, order),
                                 dense_layout(kernel.y, order),
                                 pair(kernel.geometry.padding),
                                 pair(kernel.geometry.stride),
                                 pair(kernel.geometry.dilation)};
  const Queue::Turn turn(queue_);
  const auto plan = dnn().plan(problem);
  if (!plan) return false;

  allocate(output, order);
  const View x = aligned_dense(*this, kernel.x, order), w = aligned_dense(*this, kernel.w, order),
             y = aligned_dense(*this, kernel.y, order);
  call({&x, &w, &y}, {&output}, plan->workspace_bytes(), dnn().bind(plan, pointers({&x, &w, &y})));
  return true;
}

bool Gpu::try_run_with_dropout(Attention& kernel, const View& given_keep) {
  if (!suits_cudnn(kernel)) return false;
  Attention in = kernel;
  View keep = given_keep;
  const Queue::Turn turn(queue_);
  const auto plan = dnn().plan(arrange(*this, in, keep));
  if (!plan) return false;

  allocate(kernel.out, head_order(in.q));
  allocate(kernel.logsumexp);
  call({&in.q, &in.k, &in.v, &in.bias, &keep}, {&kernel.out, &kernel.logsumexp},
       plan->workspace_bytes(),
       dnn().bind(
           plan, pointers({&in.q, &in.k, &in.v, &kernel.out, &kernel.logsumexp, &in.bias, &keep})));
  return true;
}

bool Gpu::try_run_with_dropout(AttentionGradient& kernel, const View& given_keep) {
  if (!suits_cudnn(kernel.forward)) return false;
  Attention in = kernel.forward;
  View keep = given_keep;
  const Queue::Turn turn(queue_);
  dnn::Attention problem = arrange(*this, in, keep);
  problem.backward = true;
  problem.d_out = problem.out;
  problem.dq = dense_layout(in.q, head_order(in.q));
  problem.dk = dense_layout(in.k, head_order(in.k));
  problem.dv = dense_layout(in.v, head_order(in.v));
  // Unless it is told the lengths, cuDNN gives the padding of its last tile of keys a score of
  // zero. Against real scores near -100 that overflows, and the gradients become NaN.
  const int64_t queries = in.q.shape[2], keys = in.k.shape[2];
  problem.explicit_lengths = keys % 128 != 0;
  const auto plan = dnn().plan(problem);
  if (!plan) return false;

  const View out = aligned_dense(*this, in.out, head_order(in.q));
  const View d_out = aligned_dense(*this, kernel.d_out, head_order(in.q));
  const View stats = in.bias.buffer ? finite_logsumexp(*this, in.logsumexp)
                                    : aligned_dense(*this, in.logsumexp, {});
  View q_lengths, k_lengths;
  if (problem.explicit_lengths) {
    fill(q_lengths = empty({in.q.shape[0]}, DType::Int32), {queries});
    fill(k_lengths = empty({in.q.shape[0]}, DType::Int32), {keys});
  }
  allocate(kernel.d_q, head_order(in.q));
  allocate(kernel.d_k, head_order(in.k));
  allocate(kernel.d_v, head_order(in.v));
  call({&in.q, &in.k, &in.v, &out, &stats, &in.bias, &keep, &d_out},
       {&kernel.d_q, &kernel.d_k, &kernel.d_v}, plan->workspace_bytes(),
       dnn().bind(plan, pointers({&in.q, &in.k, &in.v, &out, &stats, &in.bias, &keep, &d_out,
                                  &kernel.d_q, &kernel.d_k, &kernel.d_v, &q_lengths, &k_lengths})));
  return true;
}

}  // namespace frazil::tensor::cuda
