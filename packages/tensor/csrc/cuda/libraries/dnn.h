// Finds and caches cuDNN's execution plans for convolution and attention, each as a Routine.
#pragma once

#include "cuda/libraries/autotune.h"
#include "cuda/libraries/dnn_graph.h"

namespace frazil::tensor::cuda {

// Empty for a dtype that is not given to cuDNN.
inline std::optional<dnn::Type> dnn_type(DType dtype) {
  if (dtype == DType::Float16) return dnn::Type::Float16;
  if (dtype == DType::BFloat16) return dnn::Type::BFloat16;
  if (dtype == DType::Float32) return dnn::Type::Float32;
  return std::nullopt;
}

inline dnn::Layout dense_layout(const View& view, const Axes& order) {
  return {view.shape, dense_strides(view.shape, order)};
}

struct RecurrentProblem;
class RecurrentRoutine;

// Engines are built on other threads. A routine's words are the pointers of dnn_graph.h.
class Dnn {
 public:
  explicit Dnn(DeviceContext& context);

  RoutinePtr routine(const dnn::Convolution& problem, bool tunes);
  RoutinePtr routine(const dnn::Attention& problem);
  std::shared_ptr<RecurrentRoutine> routine(const RecurrentProblem& problem);  // recurrence.cpp

 private:
  class Engine;
  class Lease;

  template <class Problem>
  Candidates find(const std::string& key, const Problem& problem, int first, bool all);
  Candidates restore(const std::string& key);

  DeviceContext& context_;
  dnn::Handle handle_;  // For those who hold Queue::Lock.
  std::string platform_;
  RoutineCache routines_;

  // For building. An engine may refer to its handle, so none is ever destroyed.
  std::mutex mutex_;
  std::vector<dnn::Handle*> spare_handles_;
};

}  // namespace frazil::tensor::cuda
