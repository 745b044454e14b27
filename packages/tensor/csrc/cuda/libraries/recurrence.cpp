// Runs a recurrent layer and its gradient with cuDNN's RNN functions, which its front end lacks.
#include "kernel/recurrence.h"

#include <cudnn.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "cuda/libraries/dnn.h"
#include "frazil/cuda/library.h"
#include "frazil/handle.h"

#define DNN(name) FRAZIL_CUDA_FUNCTION(cudnn, cudnn##name)

namespace frazil::tensor::cuda {
namespace {

constexpr int64_t kMostSteps = 65535;  // cuDNN's limit.

// A routine's words.
enum Word { kPass, kX, kHx, kCx, kWeights, kY, kHy, kCy, kReserve };
enum GradientWord { kDy = kReserve + 1, kDhy, kDcy, kDx, kDhx, kDcx, kDWeights };
enum Pass { kInference, kTraining, kGradient };

void check_dnn(cudnnStatus_t status, const char* step) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  throw std::runtime_error(std::string("cuDNN failed to ") + step +
                           " a recurrent layer: " + DNN(GetErrorString)(status));
}

void require_support(cudnnStatus_t status) {
  const auto category = CUDNN_STATUS_CATEGORY(status);
  if (category == CUDNN_STATUS_NOT_SUPPORTED || category == CUDNN_STATUS_BAD_PARAM) {
    throw dnn::Unsupported(DNN(GetErrorString)(status));
  }
  check_dnn(status, "describe");
}

void destroy_dropout(cudnnDropoutDescriptor_t d) { DNN(DestroyDropoutDescriptor)(d); }
void destroy_layer(cudnnRNNDescriptor_t d) { DNN(DestroyRNNDescriptor)(d); }
void destroy_sequences(cudnnRNNDataDescriptor_t d) { DNN(DestroyRNNDataDescriptor)(d); }
void destroy_tensor(cudnnTensorDescriptor_t d) { DNN(DestroyTensorDescriptor)(d); }

template <auto Destroy, class T>
Handle<T, Destroy> created(cudnnStatus_t (*create)(T*)) {
  T descriptor;
  check_dnn(create(&descriptor), "describe");
  return Handle<T, Destroy>(descriptor);
}

using Sequences = Handle<cudnnRNNDataDescriptor_t, destroy_sequences>;
using TensorDescriptor = Handle<cudnnTensorDescriptor_t, destroy_tensor>;

TensorDescriptor new_tensor() { return created<destroy_tensor>(DNN(CreateTensorDescriptor)); }

cudnnDataType_t data_type(DType dtype) {
  if (dtype == DType::Float16) return CUDNN_DATA_HALF;
  if (dtype == DType::BFloat16) return CUDNN_DATA_BFLOAT16;
  if (dtype == DType::Float32) return CUDNN_DATA_FLOAT;
  if (dtype == DType::Float64) return CUDNN_DATA_DOUBLE;
  throw dnn::Unsupported("it lacks the dtype");
}

}  // namespace

// In the terms of kernel/recurrence.h.
struct RecurrentProblem {
  RecurrentProblem(const Recurrence& kernel, const Platform& platform)
      : cell(kernel.cell),
        dtype(kernel.x.dtype),
        tf32(kernel.tf32),
        steps(kernel.x.shape[0]),
        batch(kernel.x.shape[1]),
        inputs(kernel.x.shape[2]),
        hidden(kernel.initial.back().shape[2]),
        outputs(kernel.initial[0].shape[2]),
        directions(kernel.initial[0].shape[0]),
        gates(kernel.weights[0].shape[0] / hidden) {
    // cuDNN chooses the algorithms of its products itself, and none of them can be checked. TF32
    // holds every 16-bit float exactly.
    for (int64_t terms :
         {inputs, hidden, outputs, gates * hidden, batch, steps * batch, (steps - 1) * batch}) {
      if (!may_lose_tail(platform, dtype, terms)) continue;
      dtype = DType::Float32;
      tf32 = true;
    }
  }

  std::string key() const {
    return "recurrence " + text(Shape{cell, int64_t(dtype), tf32, steps, batch, inputs, hidden,
                                      outputs, directions});
  }

  Recurrence::Cell cell;
  DType dtype;  // That cuDNN is given, which may be wider than the kernel's.
  bool tf32;
  int64_t steps, batch, inputs, hidden, outputs, directions, gates;
};

// All three passes of one layer. It does not load if cuDNN lacks the problem.
class RecurrentRoutine final : public Routine {
 public:
  RecurrentRoutine(dnn::Handle& handle, const RecurrentProblem& problem) : handle_(handle) {
    std::string outcome;
    try {
      describe(problem);
      find_weights(problem);
      is_supported_ = true;
      outcome = "a reserve of " + std::to_string(reserve_bytes) + " bytes";
    } catch (const dnn::Unsupported& refusal) {
      outcome = std::string("declined: ") + refusal.what();
    }
    if (std::getenv("FRAZIL_LOG_CUDNN")) {
      std::fprintf(stderr, "frazil: cuDNN's %s: %s\n", problem.key().c_str(), outcome.c_str());
    }
  }

  bool load() override { return is_supported_; }
  bool is_library() const override { return true; }
  bool shares_library_state() const override { return true; }
  size_t workspace_bytes() const override { return workspace_bytes_; }

  void run(const Words& words, const Grid&, void* workspace, cudaStream_t stream) override {
    const auto at = [&](int word) { return reinterpret_cast<void*>(words[word]); };
    handle_.set_stream(stream);
    if (words[kPass] != kGradient) {
      const bool trains = words[kPass] == kTraining;
      return check_dnn(
          DNN(RNNForward)(handle_.get(), layer_.get(),
                          trains ? CUDNN_FWD_MODE_TRAINING : CUDNN_FWD_MODE_INFERENCE, nullptr,
                          x_.get(), at(kX), y_.get(), at(kY), h_.get(), at(kHx), at(kHy), c_.get(),
                          at(kCx), at(kCy), weight_bytes, at(kWeights), workspace_bytes_, workspace,
                          trains ? reserve_bytes : 0, at(kReserve)),
          "run");
    }
    check_dnn(
        DNN(RNNBackwardData_v8)(handle_.get(), layer_.get(), nullptr, y_.get(), at(kY), at(kDy),
                                x_.get(), at(kDx), h_.get(), at(kHx), at(kDhy), at(kDhx), c_.get(),
                                at(kCx), at(kDcy), at(kDcx), weight_bytes, at(kWeights),
                                workspace_bytes_, workspace, reserve_bytes, at(kReserve)),
        "differentiate");
    // cuDNN can only add to the weights' gradients.
    check(cudaMemsetAsync(at(kDWeights), 0, weight_bytes, stream), "a recurrent layer");
    check_dnn(DNN(RNNBackwardWeights_v8)(handle_.get(), layer_.get(), CUDNN_WGRAD_MODE_ADD, nullptr,
                                         x_.get(), at(kX), h_.get(), at(kHx), y_.get(), at(kY),
                                         weight_bytes, at(kDWeights), workspace_bytes_, workspace,
                                         reserve_bytes, at(kReserve)),
              "differentiate the weights of");
  }

  size_t weight_bytes = 0, reserve_bytes = 0;
  Shape weight_offsets;  // Of each of the kernel's weights in cuDNN's one block, in elements.

 private:
  void describe(const RecurrentProblem& p) {
    if (p.steps > kMostSteps ||
        double(p.steps) * p.batch * std::max(p.inputs, p.directions * p.gates * p.hidden) >
            INT32_MAX ||
        double(p.directions) * p.gates * p.hidden * (p.inputs + 2 * p.hidden + 2) > INT32_MAX) {
      throw dnn::Unsupported("it is too large");
    }
    static constexpr cudnnRNNMode_t kModes[] = {CUDNN_RNN_RELU, CUDNN_RNN_TANH, CUDNN_LSTM,
                                                CUDNN_GRU};
    const cudnnDataType_t type = data_type(p.dtype);
    // cuDNN's default rounds float32 to TF32.
    const cudnnMathType_t math = p.dtype == DType::Float16              ? CUDNN_TENSOR_OP_MATH
                                 : p.dtype == DType::Float32 && !p.tf32 ? CUDNN_FMA_MATH
                                                                        : CUDNN_DEFAULT_MATH;
    dropout_ = created<destroy_dropout>(DNN(CreateDropoutDescriptor));
    require_support(DNN(SetDropoutDescriptor)(dropout_.get(), handle_.get(), 0, nullptr, 0, 0));
    layer_ = created<destroy_layer>(DNN(CreateRNNDescriptor));
    require_support(DNN(SetRNNDescriptor_v8)(
        layer_.get(), CUDNN_RNN_ALGO_STANDARD, kModes[p.cell], CUDNN_RNN_DOUBLE_BIAS,
        p.directions == 2 ? CUDNN_BIDIRECTIONAL : CUDNN_UNIDIRECTIONAL, CUDNN_LINEAR_INPUT, type,
        data_type(compute_type(p.dtype)), math, p.inputs, p.hidden, p.outputs, 1, dropout_.get(),
        CUDNN_RNN_PADDED_IO_DISABLED));

    // Sequences of one length are packed as they stand.
    const std::vector<int> lengths(p.batch, p.steps);
    const auto sequences = [&](int features) {
      Sequences result = created<destroy_sequences>(DNN(CreateRNNDataDescriptor));
      require_support(DNN(SetRNNDataDescriptor)(result.get(), type,
                                                CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_PACKED, p.steps,
                                                p.batch, features, lengths.data(), nullptr));
      return result;
    };
    const auto state = [&](int features) {
      TensorDescriptor result = new_tensor();
      const int dims[] = {int(p.directions), int(p.batch), features};
      const int strides[] = {int(p.batch) * features, features, 1};
      require_support(DNN(SetTensorNdDescriptor)(result.get(), type, 3, dims, strides));
      return result;
    };
    x_ = sequences(p.inputs);
    y_ = sequences(p.directions * p.outputs);
    h_ = state(p.outputs);
    c_ = state(p.hidden);

    for (const auto mode : {CUDNN_FWD_MODE_INFERENCE, CUDNN_FWD_MODE_TRAINING}) {
      size_t bytes = 0;
      require_support(DNN(GetRNNTempSpaceSizes)(handle_.get(), layer_.get(), mode, x_.get(), &bytes,
                                                &reserve_bytes));
      workspace_bytes_ = std::max(workspace_bytes_, bytes);
    }
    require_support(DNN(GetRNNWeightSpaceSize)(handle_.get(), layer_.get(), &weight_bytes));
  }

  // cuDNN numbers each gate's matrix for the input, then those for the state, then the projection.
  void find_weights(const RecurrentProblem& p) {
    const TensorDescriptor matrix = new_tensor(), bias = new_tensor();
    // It only adds offsets to this address.
    const intptr_t base = intptr_t{1} << 32;
    const auto offset_of = [&](int direction, int number, bool is_bias) {
      void *matrix_at = nullptr, *bias_at = nullptr;
      require_support(DNN(GetRNNWeightParams)(handle_.get(), layer_.get(), direction, weight_bytes,
                                              reinterpret_cast<void*>(base), number, matrix.get(),
                                              &matrix_at, bias.get(), &bias_at));
      const intptr_t bytes = reinterpret_cast<intptr_t>(is_bias ? bias_at : matrix_at) - base;
      if (bytes < 0 || size_t(bytes) >= weight_bytes) throw dnn::Unsupported("a weight is missing");
      return int64_t(bytes / size_of(p.dtype));
    };
    for (int direction = 0; direction < p.directions; ++direction) {
      for (int i = 0; i < 4; ++i) {
        const int first = i % 2 * p.gates;
        const int64_t columns = i == 0 ? p.inputs : i == 1 ? p.outputs : 1;
        const int64_t start = weight_offsets.emplace_back(offset_of(direction, first, i >= 2));
        for (int gate = 1; gate < p.gates; ++gate) {
          if (offset_of(direction, first + gate, i >= 2) != start + gate * p.hidden * columns) {
            throw dnn::Unsupported("its gates' weights are not side by side");
          }
        }
      }
      if (p.outputs < p.hidden) weight_offsets.push_back(offset_of(direction, 8, false));
    }
  }

  dnn::Handle& handle_;
  Handle<cudnnDropoutDescriptor_t, destroy_dropout> dropout_;
  Handle<cudnnRNNDescriptor_t, destroy_layer> layer_;
  Sequences x_, y_;
  TensorDescriptor h_, c_;
  size_t workspace_bytes_ = 0;
  bool is_supported_ = false;
};

std::shared_ptr<RecurrentRoutine> Dnn::routine(const RecurrentProblem& problem) {
  return std::static_pointer_cast<RecurrentRoutine>(routines_.get(
      problem.key(), [&] { return std::make_shared<RecurrentRoutine>(handle_, problem); }));
}

namespace {

using Views = std::vector<View>;

// The operands of one layer, as cuDNN takes them. The caller must hold Queue::Lock.
class LayerCall {
 public:
  LayerCall(Dispatcher& backend, const Recurrence& kernel)
      : backend_(backend),
        problem_(kernel, backend.context.platform),
        routine_(backend.context.dnn().routine(problem_)) {
    if (!is_supported()) return;
    x_ = input(kernel.x);
    initial_ = inputs(kernel.initial);
    weights_ = new_weights();
    for (size_t i = 0; i < kernel.weights.size(); ++i) {
      backend.copy(kernel.weights[i], weight(weights_, i, kernel.weights[i]));
    }
  }

  bool is_supported() const { return routine_->load(); }
  bool fits(const View& reserve) const {
    return reserve.rank() == 1 && size_t(reserve.size()) >= routine_->reserve_bytes;
  }
  View new_reserve() const {
    return backend_.empty({int64_t(routine_->reserve_bytes)}, DType::UInt8);
  }
  View new_weights() const {
    return output({ceil_div(routine_->weight_bytes, size_of(problem_.dtype))});
  }
  View weight(const View& block, size_t i, const View& like) const {
    return {block.buffer, routine_->weight_offsets[i], like.shape, dense_strides(like.shape),
            block.dtype};
  }

  View output(const Shape& shape) const { return backend_.empty(shape, problem_.dtype); }
  Views new_states() const {
    Views states;
    for (const View& state : initial_) states.push_back(output(state.shape));
    return states;
  }
  View as(DType dtype, const View& view) const {
    if (view.dtype == dtype) return view;
    const View converted = backend_.empty(view.shape, dtype);
    backend_.copy(view, converted);
    return converted;
  }
  View input(const View& view) const {
    return aligned_dense(backend_, as(problem_.dtype, view), {});
  }
  Views inputs(Views views) const {
    for (View& view : views) view = input(view);
    return views;
  }

  // The words that all passes have. Without a reserve, the forward pass keeps nothing.
  Command command(bool is_gradient, const View& y, const Views& last, const View& reserve) const {
    Command command(routine_);
    command.words = {is_gradient ? kGradient : reserve.buffer ? kTraining : kInference};
    command.add(x_, false);
    add_states(command, initial_, false);
    command.add(weights_, false);
    command.add(y, !is_gradient);
    add_states(command, last, true);
    command.add(reserve, true);
    return command;
  }
  // Always two words.
  static void add_states(Command& command, Views states, bool writes) {
    states.resize(2);
    for (const View& state : states) command.add(state, writes);
  }

 private:
  Dispatcher& backend_;
  const RecurrentProblem problem_;
  const std::shared_ptr<RecurrentRoutine> routine_;
  View x_, weights_;
  Views initial_;
};

}  // namespace

bool Dispatcher::try_run(Recurrence& kernel) {
  const Queue::Lock lock(context.queue);
  const LayerCall call(*this, kernel);
  if (!call.is_supported()) return false;
  const View y = call.output(kernel.y.shape);
  const Views last = call.new_states();
  if (kernel.reserve.rank() == 1) allocate(kernel.reserve);
  submit(call.command(false, y, last, call.fits(kernel.reserve) ? kernel.reserve : View()));
  kernel.y = call.as(kernel.x.dtype, y);
  for (size_t i = 0; i < last.size(); ++i) kernel.last[i] = call.as(kernel.x.dtype, last[i]);
  return true;
}

bool Dispatcher::try_run(RecurrenceGradient& kernel) {
  const Recurrence& forward = kernel.forward;
  const Queue::Lock lock(context.queue);
  const LayerCall call(*this, forward);
  if (!call.is_supported()) return false;
  View y, reserve;
  if (call.fits(forward.reserve)) {
    y = call.input(forward.y);
    reserve = aligned_dense(*this, forward.reserve, {});
  } else {
    y = call.output(forward.y.shape);
    reserve = call.new_reserve();
    const Views unused = call.new_states();
    submit(call.command(false, y, unused, reserve));
  }
  const View d_y = call.input(kernel.d_y), d_x = call.output(forward.x.shape);
  const Views d_last = call.inputs(kernel.d_last), d_initial = call.new_states();
  const View d_weights = call.new_weights();
  Command command = call.command(true, y, {}, reserve);
  command.add(d_y, false);
  LayerCall::add_states(command, d_last, false);
  command.add(d_x, true);
  LayerCall::add_states(command, d_initial, true);
  command.add(d_weights, true);
  submit(std::move(command));

  const DType dtype = forward.x.dtype;
  kernel.d_x = call.as(dtype, d_x);
  for (size_t i = 0; i < d_initial.size(); ++i) kernel.d_initial[i] = call.as(dtype, d_initial[i]);
  for (size_t i = 0; i < kernel.d_weights.size(); ++i) {
    kernel.d_weights[i] = call.as(dtype, call.weight(d_weights, i, kernel.d_weights[i]));
  }
  return true;
}

}  // namespace frazil::tensor::cuda
