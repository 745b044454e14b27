// cudnn-frontend behind plain structs. Its headers take over a minute to compile, so
// dnn_graph.cpp is the only file that sees them, and it includes next to nothing of ours.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

struct cudnnContext;
struct CUstream_st;

namespace cudnn_frontend::graph {
class Graph;
}

namespace frazil::tensor::cuda::dnn {

// No float64: the front end always gives a convolution its scale factors as floats, which a
// float64 engine then reads as garbage, with no error.
enum class Type { Float16, BFloat16, Float32 };

// Strides count elements. Every pointer given to a plan is aligned to 16 bytes.
struct Layout {
  std::vector<int64_t> dims, strides;
};

// Cross-correlation of x (N, C, ...) with w (K, C / groups, ...), giving y (N, K, ...).
// Pointers, in order: x, w, y. The pass says which of them is written.
struct Convolution {
  enum class Pass { Forward, InputGradient, WeightGradient } pass;
  Type type;
  Layout x, w, y;
  std::vector<int64_t> padding, stride, dilation;
  bool tf32 = false;  // float32 may be rounded to TF32.
};

// All layouts are (batch, heads, length, width); `stats` is the dense float32 log-sum-exp of each
// row of scores. Pointers, in order: q, k, v, out, stats, bias, then for the backward pass d_out,
// dq, dk, dv, and if `explicit_lengths`, the lengths of q and of k as one int32 a batch entry.
struct Attention {
  bool backward;
  Type type;
  Layout q, k, v, out;
  std::optional<Layout> bias;
  Layout d_out, dq, dk, dv;
  float scale;
  bool causal;
  bool explicit_lengths;
  Type bias_type;
};

// cuDNN has no engine for a problem. Any other failure is a std::runtime_error.
struct Unsupported : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Belongs to the device that is current when it is made. One thread uses it at a time.
class Handle {
 public:
  // `library` is the result of dlopen on cuDNN.
  explicit Handle(void* library);
  ~Handle();
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;

  void set_stream(CUstream_st* stream);
  // Versions of the library and of the front end: a saved plan suits only the same pair.
  std::string version() const;
  cudnnContext* get() const { return handle_; }

 private:
  cudnnContext* handle_ = nullptr;
};

// 91900 for cuDNN 9.19.0. Only once there is a handle.
int64_t library_version();

// The engines that cuDNN proposes for a problem, in its own order of preference. One thread builds
// them, and then any may run them, with any handle of the same device.
class Engines {
 public:
  // cuDNN's last resorts are listed if `fallback`, and else those that it expects to be fast.
  Engines(Handle& handle, const Convolution& problem, bool fallback);
  Engines(Handle& handle, const Attention& problem, bool fallback);
  // Restores what `save` gave, as engine 0. This briefly captures the handle's stream, which must
  // be idle.
  Engines(Handle& handle, const std::string& saved);

  int count() const;
  // Whether building it runs a compiler, which takes most of a second.
  bool compiles(int engine) const;
  // Says why, if it is barred or cannot do the problem after all.
  std::optional<std::string> build(int engine);
  std::string name(int engine) const;

  // The engine that was built last. Empty if it cannot be saved.
  std::optional<std::string> save() const;
  int64_t workspace_bytes(int engine) const;
  void run(int engine, Handle& handle, const std::vector<int64_t>& pointers, void* workspace) const;

 private:
  std::shared_ptr<cudnn_frontend::graph::Graph> graph_;
};

}  // namespace frazil::tensor::cuda::dnn
