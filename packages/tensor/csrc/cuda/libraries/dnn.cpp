// Builds cuDNN's plans on background threads, and saves attention's to the disk cache. A 1 x 1
// convolution also gets cuBLASLt's algorithms as candidates.
#include "cuda/libraries/dnn.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "cuda/codegen/disk_cache.h"
#include "cuda/libraries/blas.h"
#include "frazil/cuda/library.h"

namespace frazil::tensor::cuda {
namespace {

// Raise this when dnn_graph.cpp makes another graph of the same problem, or ranks change.
constexpr int kPlanFormat = 5;
constexpr size_t kRivals = 4;
constexpr size_t kCachedPlans = 512;      // Each takes about 0.7 MiB of the host's memory.
constexpr double kWorthTuning = 1 << 26;  // multiplications
// Ranks start here for cuDNN's last resorts, and for cuBLASLt's algorithms.
constexpr int kFallbackRank = 1 << 10, kProductRank = 1 << 20;

// Of free memory on the GPU. With less than the first, a plan may be built that never runs. With
// less than the second, a failure may be for lack of it.
constexpr size_t kLeastRoom = size_t{16} << 20, kAmpleRoom = size_t{256} << 20;

[[noreturn]] void refuse_for_lack_of_room(const DeviceContext& context) {
  throw OutOfMemory("out of memory on cuda:" + std::to_string(context.queue.device()) +
                    ": cuDNN has no room for its kernels. Use a smaller batch, or drop tensors "
                    "that are no longer needed and call ft.cuda.empty_cache()");
}

void* library() { return ::frazil::cuda::open_library(FRAZIL_SONAME_cudnn); }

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
  describe(key, {int64_t(p.pass), int64_t(p.type), p.tf32});
  describe(key, {&p.x, &p.w, &p.y});
  for (const auto* numbers : {&p.padding, &p.stride, &p.dilation}) describe(key, *numbers);
  return key;
}

std::string key_of(const dnn::Attention& p) {
  int32_t scale_bits;
  std::memcpy(&scale_bits, &p.scale, sizeof scale_bits);
  std::string key = "attention ";
  describe(key, {p.backward, int64_t(p.type), scale_bits, p.causal, p.explicit_lengths});
  describe(key, {&p.q, &p.k, &p.v, &p.out, &p.d_out, &p.dq, &p.dk, &p.dv});
  if (p.bias) describe(key, {&*p.bias});
  if (p.bias) describe(key, {int64_t(p.bias_type)});
  return key;
}

DType dtype_of(dnn::Type type) {
  switch (type) {
    case dnn::Type::Float16:
      return DType::Float16;
    case dnn::Type::BFloat16:
      return DType::BFloat16;
    case dnn::Type::Float32:
      return DType::Float32;
  }
  throw std::logic_error("not a cuDNN type");
}

// With one axis as two, of which the first counts the groups.
Contraction::Layout in_groups(dnn::Layout layout, int axis, int64_t groups) {
  layout.dims[axis] /= groups;
  layout.strides.insert(layout.strides.begin() + axis, layout.strides[axis] * layout.dims[axis]);
  layout.dims.insert(layout.dims.begin() + axis, groups);
  Contraction::Layout result{{1, 1, 1, 1, 1, 1}, {}};
  std::copy(layout.dims.begin(), layout.dims.end(), result.shape);
  std::copy(layout.strides.begin(), layout.strides.end(), result.strides);
  return result;
}

Contraction contraction_of(const dnn::Convolution& p) {
  using Pass = dnn::Convolution::Pass;
  const int64_t groups = p.x.dims[1] / p.w.dims[1];
  Contraction c{dtype_of(p.type),
                p.pass == Pass::Forward         ? Convolution::Forward
                : p.pass == Pass::InputGradient ? Convolution::InputGradient
                                                : Convolution::WeightGradient,
                in_groups(p.x, 1, groups), in_groups(p.w, 0, groups), in_groups(p.y, 1, groups)};
  std::copy(p.padding.begin(), p.padding.end(), c.padding);
  std::copy(p.stride.begin(), p.stride.end(), c.stride);
  std::copy(p.dilation.begin(), p.dilation.end(), c.dilation);
  return c;
}

// A 1 x 1 convolution with channels last is a product of matrices.
std::optional<Product> as_product(const dnn::Convolution& p) {
  const std::vector<int64_t> ones{1, 1}, zeros{0, 0};
  const int64_t k = p.w.dims[0], c = p.x.dims[1], m = p.x.dims[0] * p.x.dims[2] * p.x.dims[3];
  if (p.w.dims != Shape{k, c, 1, 1} || p.stride != ones || p.padding != zeros ||
      p.type == dnn::Type::Float32 || m > INT32_MAX) {
    return std::nullopt;
  }
  const auto dtype = int64_t(dtype_of(p.type));
  using Pass = dnn::Convolution::Pass;
  if (p.pass == Pass::Forward) return {{dtype, 1, m, k, c, {0, c, 0, 16}, {1, c, 0, 16}}};
  if (p.pass == Pass::InputGradient) return {{dtype, 1, m, c, k, {0, k, 0, 16}, {0, c, 0, 16}}};
  return {{dtype, 1, k, c, m, {1, k, 0, 16}, {0, c, 0, 16}}};
}

// Takes a convolution's words.
class ProductAsConvolution final : public Routine {
 public:
  ProductAsConvolution(RoutinePtr product, dnn::Convolution::Pass pass)
      : product_(std::move(product)), pass_(pass) {}

  size_t workspace_bytes() const override { return product_->workspace_bytes(); }
  void run(const Words& words, const Grid& grid, void* workspace, cudaStream_t stream) override {
    using Pass = dnn::Convolution::Pass;
    const int64_t x = words[0], w = words[1], y = words[2];
    product_->run(pass_ == Pass::Forward         ? Words{x, w, y}
                  : pass_ == Pass::InputGradient ? Words{y, w, x}
                                                 : Words{y, x, w},
                  grid, workspace, stream);
  }

 private:
  RoutinePtr product_;
  dnn::Convolution::Pass pass_;
};

}  // namespace

class Dnn::Engine final : public Routine {
 public:
  Engine(dnn::Handle& handle, std::shared_ptr<const dnn::Engines> engines, int number)
      : handle_(handle),
        engines_(std::move(engines)),
        number_(number),
        workspace_bytes_(engines_->workspace_bytes(number)) {}

  size_t workspace_bytes() const override { return workspace_bytes_; }
  void run(const Words& words, const Grid&, void* workspace, cudaStream_t stream) override {
    handle_.set_stream(stream);
    engines_->run(number_, handle_, words, workspace);
  }

 private:
  dnn::Handle& handle_;
  std::shared_ptr<const dnn::Engines> engines_;
  int number_;
  size_t workspace_bytes_;
};

// A handle for one thread.
class Dnn::Lease {
 public:
  explicit Lease(Dnn& dnn) : dnn_(dnn), scope_(dnn.context_.queue.context()) {
    {
      const std::lock_guard lock(dnn.mutex_);
      if (!dnn.spare_handles_.empty()) {
        handle = dnn.spare_handles_.back();
        dnn.spare_handles_.pop_back();
      }
    }
    if (!handle) handle = new dnn::Handle(library());
  }
  ~Lease() {
    const std::lock_guard lock(dnn_.mutex_);
    dnn_.spare_handles_.push_back(handle);
  }

  dnn::Handle* handle = nullptr;

 private:
  Dnn& dnn_;
  ContextScope scope_;
};

Dnn::Dnn(DeviceContext& context)
    : context_(context), handle_(library()), routines_(context.queue, kCachedPlans) {
  platform_ = "cudnn " + handle_.version() + " format " + std::to_string(kPlanFormat) + " on " +
              context.model + "\n";
}

Dnn& DeviceContext::dnn() {
  if (!dnn_) dnn_ = std::make_shared<Dnn>(*this);
  return *dnn_;
}

template <class Problem>
Candidates Dnn::find(const std::string& key, const Problem& problem, int first, bool all) {
  constexpr bool kIsAttention = std::is_same_v<Problem, dnn::Attention>;
  const ContextScope scope(context_.queue.context());
  if (free_bytes() < kLeastRoom) refuse_for_lack_of_room(context_);
  const Lease lease(*this);
  Candidates found;
  std::string reason = "no engine is fit";
  const auto is_barred = [&](const dnn::Engines& engines, int i) {
    if constexpr (kIsAttention) {
      return false;
    } else {
      const Contraction c = contraction_of(problem);
      return is_faulty(context_.platform, dnn::library_version(), {c.pass, c.dtype, c.terms()},
                       engines.name(i));
    }
  };
  // cuDNN reports a lack of memory in many ways, and some look like a refusal.
  bool lacked_memory = false;
  const auto note_failure = [&](const std::string& message) {
    reason = message;
    lacked_memory |=
        free_bytes() < kAmpleRoom || message.find("ALLOCATION_FAILED") != std::string::npos;
  };
  for (const int base : {0, kFallbackRank}) {
    if (!found.empty() || first >= base + kFallbackRank) continue;
    try {
      const auto engines = std::make_shared<dnn::Engines>(*lease.handle, problem, base != 0);
      const size_t most = all && base == 0 ? kRivals : 1;
      for (int i = std::max(first - base, 0); i < engines->count() && found.size() < most; ++i) {
        if ((!found.empty() && engines->compiles(i)) || is_barred(*engines, i)) continue;
        if (const auto failure = engines->build(i)) {
          note_failure(*failure);
          continue;
        }
        found.push_back(
            {base + i, "cuDNN " + engines->name(i), std::make_shared<Engine>(handle_, engines, i)});
      }
      // Convolutions are built faster than a file is read.
      const bool keeps = kIsAttention && !found.empty() && !lacked_memory;
      if (const auto saved = keeps ? engines->save() : std::nullopt) {
        disk_cache().store(platform_ + key, *saved);
      }
    } catch (const dnn::Unsupported& refusal) {
      note_failure(refusal.what());
    }
  }
  if (found.empty() && lacked_memory) refuse_for_lack_of_room(context_);
  if (found.empty() && std::getenv("FRAZIL_LOG_CUDNN")) {
    std::fprintf(stderr, "frazil: cuDNN declined %s: %s\n", key.c_str(), reason.c_str());
  }
  return found;
}

Candidates Dnn::restore(const std::string& key) {
  const auto saved = disk_cache().load(platform_ + key);
  if (!saved) return {};
  try {
    handle_.set_stream(context_.queue.idle_stream());
    const auto engines = std::make_shared<dnn::Engines>(handle_, *saved);
    return {{0, "restored", std::make_shared<Engine>(handle_, engines, 0)}};
  } catch (const std::exception&) {
    // If the front end runs out of memory it leaves its capture open, which would bar any other.
    cudaGraph_t graph = nullptr;
    if (cudaStreamEndCapture(context_.queue.idle_stream(), &graph) == cudaSuccess)
      cudaGraphDestroy(graph);
    cudaGetLastError();
    return {};  // Building it again either works or gives the real error.
  }
}

RoutinePtr Dnn::routine(const dnn::Attention& problem) {
  const std::string key = key_of(problem);
  return routines_.get(key, [&] {
    // Restoring captures a stream, which another thread's wait for the GPU would break.
    const Candidates restored = restore(key);
    return std::make_shared<TunedRoutine>(context_, key, std::nullopt, false, restored.empty(),
                                          [this, key, problem, restored](int, bool) {
                                            return restored.empty() ? find(key, problem, 0, false)
                                                                    : restored;
                                          });
  });
}

RoutinePtr Dnn::routine(const dnn::Convolution& problem, bool tunes) {
  tunes &=
      double(element_count(problem.y.dims)) * element_count(problem.w.dims) / problem.w.dims[0] >=
      kWorthTuning;
  const std::string key = key_of(problem);
  return routines_.get(key + (tunes ? " tuned" : ""), [&] {
    const auto product = tunes ? as_product(problem) : std::nullopt;
    const Blas* blas = product ? &context_.blas() : nullptr;
    const auto finder = [this, key, problem, product, blas](int first, bool all) {
      Candidates found = first < kProductRank ? find(key, problem, first, all) : Candidates();
      if (!product || !(all || first >= kProductRank)) return found;
      const ContextScope scope(context_.queue.context());
      for (const auto& [rank, name, routine] :
           blas->find(*product, std::max(first - kProductRank, 0), all)) {
        found.push_back({kProductRank + rank, name,
                         std::make_shared<ProductAsConvolution>(routine, problem.pass)});
      }
      return found;
    };
    // Other engines may call cuBLASLt too, so where that could go wrong even the first is checked.
    const Contraction c = contraction_of(problem);
    const bool checks = tunes || may_lose_tail(context_.platform, c.dtype, c.terms());
    return std::make_shared<TunedRoutine>(context_, (blas ? blas->version() : "") + platform_ + key,
                                          checks ? std::optional(c) : std::nullopt, tunes, true,
                                          finder);
  });
}

}  // namespace frazil::tensor::cuda
