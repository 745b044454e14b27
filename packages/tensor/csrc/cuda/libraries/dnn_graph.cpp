// Builds cudnn-frontend's operation graphs for convolution and attention, and runs their engines.
#include "cuda/libraries/dnn_graph.h"

#include <dlfcn.h>

#include <string_view>

#include "frazil/sonames.h"

// The front end takes the oldest CUDA runtime that it can open, but it was compiled for ours, whose
// structs and functions differ. Its own setting for this would reach every copy in the process.
static void* open_for_front_end(const char* name, int flags) {
  constexpr std::string_view kRuntime = FRAZIL_SONAME_cudart;  // Perhaps with a folder.
  const std::string_view wanted = name;
  if (wanted.rfind("libcudart.so.", 0) != 0) return dlopen(name, flags);
  const bool is_ours = wanted == kRuntime.substr(kRuntime.rfind('/') + 1);
  return is_ours ? dlopen(FRAZIL_SONAME_cudart, flags) : nullptr;
}

#define NV_CUDNN_FRONTEND_USE_DYNAMIC_LOADING
#define dlopen open_for_front_end
#include <cudnn_frontend.h>
#undef dlopen

// The front end looks up every cuDNN function in this library.
void* cudnn_frontend::cudnn_dlhandle = nullptr;

namespace frazil::tensor::cuda::dnn {
namespace {

namespace fe = cudnn_frontend;
using Graph = fe::graph::Graph;
using Tensor = std::shared_ptr<fe::graph::Tensor_attributes>;

// A tensor's uid is one more than its place in the list of pointers.
enum ConvolutionUid { kX = 1, kW, kY };
enum AttentionUid { kQ = 1, kK, kV, kOut, kStats, kBias, kDOut, kDq, kDk, kDv, kQLength, kKLength };

// Some engines ask for many gigabytes, and are rarely faster for it.
constexpr int64_t kMaxConvolutionWorkspace = int64_t{1} << 30;

void check(fe::error_t status, const char* step) {
  if (status.is_bad()) {
    throw std::runtime_error(std::string("cuDNN failed to ") + step + ": " + status.get_message());
  }
}

void check(cudnnStatus_t status, const char* step) {
  if (status != CUDNN_STATUS_SUCCESS) {
    throw std::runtime_error(std::string("cuDNN failed to ") + step + ": " +
                             fe::detail::get_error_string(status));
  }
}

void require_support(fe::error_t status) {
  if (status.is_bad()) throw Unsupported(status.get_message());
}

fe::DataType_t data_type(Type type) {
  switch (type) {
    case Type::Float16:
      return fe::DataType_t::HALF;
    case Type::BFloat16:
      return fe::DataType_t::BFLOAT16;
    case Type::Float32:
      return fe::DataType_t::FLOAT;
  }
  throw std::logic_error("not a cuDNN type");
}

std::shared_ptr<Graph> new_graph(Type type) {
  auto graph = std::make_shared<Graph>();
  graph->set_io_data_type(data_type(type))
      .set_intermediate_data_type(fe::DataType_t::FLOAT)
      .set_compute_data_type(fe::DataType_t::FLOAT);
  return graph;
}

Tensor input(Graph& graph, const Layout& layout, int uid) {
  return graph.tensor(
      fe::graph::Tensor_attributes().set_dim(layout.dims).set_stride(layout.strides).set_uid(uid));
}

void output(const Tensor& tensor, const Layout& layout, int uid) {
  tensor->set_output(true).set_dim(layout.dims).set_stride(layout.strides).set_uid(uid);
}

void list_engines(Graph& graph, Handle& handle, bool fallback) {
  require_support(graph.validate());
  require_support(graph.build_operation_graph(handle.get()));
  require_support(
      graph.create_execution_plans({fallback ? fe::HeurMode_t::FALLBACK : fe::HeurMode_t::A}));
}

template <class Attributes>
Attributes window(const Convolution& problem) {
  return Attributes()
      .set_padding(problem.padding)
      .set_stride(problem.stride)
      .set_dilation(problem.dilation);
}

template <class Attributes>
Attributes scores(Graph& graph, const Attention& problem) {
  Attributes attributes;
  attributes.set_attn_scale(problem.scale).set_causal_mask(problem.causal);
  if (problem.bias) {
    const Tensor bias = input(graph, *problem.bias, kBias);
    bias->set_data_type(data_type(problem.bias_type));
    attributes.set_bias(bias);
  }
  if (problem.explicit_lengths) {
    const auto lengths = [&](int uid) {
      Tensor tensor = input(graph, {{problem.q.dims[0], 1, 1, 1}, {1, 1, 1, 1}}, uid);
      tensor->set_data_type(fe::DataType_t::INT32);
      return tensor;
    };
    attributes.set_padding_mask(true)
        .set_seq_len_q(lengths(kQLength))
        .set_seq_len_kv(lengths(kKLength));
  }
  return attributes;
}

}  // namespace

Handle::Handle(void* library) {
  fe::cudnn_dlhandle = library;
  check(fe::detail::create_handle(&handle_),
        "start (if the GPU is full, drop some tensors and call ft.cuda.empty_cache())");
}

Handle::~Handle() { fe::detail::destroy_handle(handle_); }

void Handle::set_stream(CUstream_st* stream) {
  check(fe::detail::set_stream(handle_, stream), "select a stream");
}

int64_t library_version() { return fe::detail::get_backend_version(); }

std::string Handle::version() const {
  return std::to_string(library_version()) + "/" + std::to_string(CUDNN_FRONTEND_VERSION);
}

Engines::Engines(Handle& handle, const Convolution& problem, bool fallback)
    : graph_(new_graph(problem.type)) {
  Graph& graph = *graph_;
  switch (problem.pass) {
    case Convolution::Pass::Forward:
      output(graph.conv_fprop(input(graph, problem.x, kX), input(graph, problem.w, kW),
                              window<fe::graph::Conv_fprop_attributes>(problem)),
             problem.y, kY);
      break;
    case Convolution::Pass::InputGradient:
      output(graph.conv_dgrad(input(graph, problem.y, kY), input(graph, problem.w, kW),
                              window<fe::graph::Conv_dgrad_attributes>(problem)),
             problem.x, kX);
      break;
    case Convolution::Pass::WeightGradient:
      output(graph.conv_wgrad(input(graph, problem.y, kY), input(graph, problem.x, kX),
                              window<fe::graph::Conv_wgrad_attributes>(problem)),
             problem.w, kW);
      break;
  }
  list_engines(graph, handle, fallback);
  // Results keep the precision of their dtype: tensor cores would round float32 to TF32, and a
  // transform spreads one NaN or one large value over outputs whose windows do not hold it.
  using Note = fe::NumericalNote_t;
  graph.deselect_numeric_notes(
      {Note::DOWN_CONVERT_INPUTS, Note::REDUCED_PRECISION_REDUCTION, Note::FFT, Note::WINOGRAD});
  if (problem.type == Type::Float32 && !problem.tf32)
    graph.deselect_numeric_notes({Note::TENSOR_CORE});
  // Engines that add with atomics would keep a resumed run from repeating the first.
  graph.deselect_numeric_notes({Note::NONDETERMINISTIC});
  graph.deselect_workspace_greater_than(kMaxConvolutionWorkspace);
}

Engines::Engines(Handle& handle, const Attention& problem, bool fallback)
    : graph_(new_graph(problem.type)) {
  Graph& graph = *graph_;
  const Tensor q = input(graph, problem.q, kQ);
  const Tensor k = input(graph, problem.k, kK);
  const Tensor v = input(graph, problem.v, kV);
  const auto& dims = problem.q.dims;
  const Layout rows{{dims[0], dims[1], dims[2], 1}, {dims[1] * dims[2], dims[2], 1, 1}};
  if (problem.backward) {
    const Tensor stats = input(graph, rows, kStats);
    stats->set_data_type(fe::DataType_t::FLOAT);
    const auto attributes = scores<fe::graph::SDPA_backward_attributes>(graph, problem);
    auto [dq, dk, dv] = graph.sdpa_backward(q, k, v, input(graph, problem.out, kOut),
                                            input(graph, problem.d_out, kDOut), stats, attributes);
    output(dq, problem.dq, kDq);
    output(dk, problem.dk, kDk);
    output(dv, problem.dv, kDv);
  } else {
    auto [out, stats] = graph.sdpa(
        q, k, v, scores<fe::graph::SDPA_attributes>(graph, problem).set_generate_stats(true));
    output(out, problem.out, kOut);
    output(stats, rows, kStats);
    stats->set_data_type(fe::DataType_t::FLOAT);
  }
  list_engines(graph, handle, fallback);
}

Engines::Engines(Handle& handle, const std::string& saved) : graph_(std::make_shared<Graph>()) {
  check(graph_->deserialize(handle.get(), std::vector<uint8_t>(saved.begin(), saved.end())),
        "restore a plan");
}

int Engines::count() const { return graph_->get_execution_plan_count(); }

bool Engines::compiles(int engine) const {
  std::vector<fe::BehaviorNote_t> notes;
  check(graph_->get_behavior_notes_for_plan_at_index(engine, notes), "describe an engine");
  return std::count(notes.begin(), notes.end(), fe::BehaviorNote_t::RUNTIME_COMPILATION) != 0;
}

std::optional<std::string> Engines::build(int engine) {
  fe::error_t status = graph_->build_plan_at_index(engine);
  return status.is_good() ? std::nullopt : std::optional(status.get_message());
}

std::string Engines::name(int engine) const {
  std::string name;
  check(graph_->get_plan_name_at_index(engine, name), "describe an engine");
  return name;
}

int64_t Engines::workspace_bytes(int engine) const {
  return graph_->get_workspace_size_plan_at_index(engine);
}

std::optional<std::string> Engines::save() const {
  std::vector<uint8_t> bytes;
  try {
    check(graph_->serialize(bytes), "save a plan");
  } catch (const std::exception&) {
    return std::nullopt;
  }
  return std::string(bytes.begin(), bytes.end());
}

void Engines::run(int engine, Handle& handle, const std::vector<int64_t>& pointers,
                  void* workspace) const {
  std::unordered_map<int64_t, void*> by_uid;
  for (size_t i = 0; i < pointers.size(); ++i) {
    if (pointers[i]) by_uid[i + 1] = reinterpret_cast<void*>(pointers[i]);
  }
  check(graph_->execute_plan_at_index(handle.get(), by_uid, workspace, engine), "run a plan");
}

}  // namespace frazil::tensor::cuda::dnn
