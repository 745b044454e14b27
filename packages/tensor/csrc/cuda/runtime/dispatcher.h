// DeviceContext, the state of one GPU, and Dispatcher, which turns kernel descriptions into
// commands that a GPU runs or a recorder keeps.
#pragma once

#include "cuda/codegen/compiler.h"
#include "cuda/codegen/generated.h"
#include "cuda/libraries/errata.h"
#include "cuda/runtime/memory.h"

namespace frazil::tensor::cuda {

class Blas;
class Dnn;
struct MatmulWithEpilogue;

// What all users of one GPU share. The caller must hold Queue::Lock.
struct DeviceContext {
  explicit DeviceContext(int device);

  // Each library starts on first use.
  Blas& blas();
  Dnn& dnn();
  // Comes before a library's work on the current stream. Where two libraries' kernels must not
  // overlap, it makes the stream wait for the last such work on any other.
  void before_library_call();

  Queue queue;
  Memory memory;
  KernelCache kernels;
  Hardware hardware;
  std::string model;  // Timings taken on one GPU serve for all of its model.
  Faults faults;
  const Platform platform;

 private:
  std::shared_ptr<Buffer> library_token_;  // Empty, and written by all calls that must not overlap.
  std::shared_ptr<Blas> blas_;
  std::shared_ptr<Dnn> dnn_;
};

DeviceContext& device_context(int index);

class Dispatcher : public GeneratedKernels {
 public:
  using GeneratedKernels::try_run;
  bool try_run(Matmul& kernel) override;
  bool try_run(Anchored& kernel) override;
  bool try_run(Convolution& kernel) override;
  bool try_run(Attention& kernel) override;
  bool try_run(AttentionGradient& kernel) override;
  bool try_run(Recurrence& kernel) override;
  bool try_run(RecurrenceGradient& kernel) override;
  void read_fault(const View& flag) override;

  // The caller must hold Queue::Lock.
  virtual void submit(Command command) = 0;

  DeviceContext& context;

 protected:
  Dispatcher(DeviceContext& context, bool tunes, bool optimistic)
      : context(context), tunes_(tunes), optimistic_(optimistic) {
    hardware_ = context.hardware;
    fault_address_ = context.faults.address();
  }

 private:
  void launch(const Launch& launch) override {
    const Queue::Lock lock(context.queue);
    submit(context.kernels.command(launch));
  }

  bool try_epilogue(MatmulWithEpilogue& kernel);
  bool try_decode(Attention& kernel);

  // False if the library has no way to run it.
  bool accepts(Routine& routine) const {
    return (optimistic_ && !routine.is_built({})) || routine.load();
  }

  bool tunes_, optimistic_;
};

}  // namespace frazil::tensor::cuda
