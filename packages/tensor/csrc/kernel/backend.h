// The interface that each back end implements: memory, transfers and the kernels of kernels.h.
#pragma once

#include "kernel/capabilities.h"
#include "kernel/errors.h"
#include "kernel/kernels.h"

namespace frazil::tensor {

struct Anchored;
struct QuantizedMatmul;
struct Recurrence;
struct RecurrenceGradient;
class Recorder;
struct RecorderSettings;
namespace linalg {
enum class Direction : uint8_t;
struct Factoring;
struct Substitution;
}  // namespace linalg

// One object for each device, never destroyed. Several threads may call it at once, without the
// GIL. Work may be asynchronous, but takes effect in the order of the calls, and a buffer may be
// released as soon as the call that used it returns.
class Backend {
 public:
  virtual ~Backend() = default;

  // Aligned to at least 64 bytes. `bytes` may be zero. Throws OutOfMemory.
  virtual std::shared_ptr<Buffer> allocate_bytes(size_t bytes) = 0;

  // The host's memory is free to be reused, or ready to be read, when these return.
  virtual void upload(void* device, const void* host, size_t bytes) = 0;
  virtual void download(void* host, const void* device, size_t bytes) = 0;

  // Ends each batch of kernels. Until then a back end may hold launches back, for instance to
  // compile them together.
  virtual void flush() {}
  // Waits for all work given so far.
  virtual void synchronize() {}

  virtual void run(const Map& kernel) = 0;
  virtual void run(const Reduce& kernel) = 0;
  virtual void run(const Scan& kernel) = 0;
  virtual void run(const ArgSort& kernel) = 0;
  virtual void run(const Gather& kernel) = 0;
  virtual void run(const Scatter& kernel) = 0;

  // Maps with the same code, but their own constants and shapes. None touches another's outputs.
  virtual void run_together(const std::vector<Map>& kernels) {
    for (const Map& kernel : kernels) run(kernel);
  }

  // False declines the kernel.
  virtual bool try_run(const Fused&) { return false; }
  virtual bool try_run(Anchored&) { return false; }
  virtual bool try_run(Search&) { return false; }
  virtual bool try_run(Resample&) { return false; }
  virtual bool try_run(Matmul&) { return false; }
  virtual bool try_run(QuantizedMatmul&) { return false; }
  virtual bool try_run(Convolution&) { return false; }
  virtual bool try_run(Attention&) { return false; }
  virtual bool try_run(AttentionGradient&) { return false; }
  virtual bool try_run(Recurrence&) { return false; }
  virtual bool try_run(RecurrenceGradient&) { return false; }

  // Has `from` computed in the memory of `to`, which is newly allocated and has not been used, in
  // place of a copy. Only a recorder can, since it has launched nothing yet.
  virtual bool try_redirect(const View& /*from*/, const View& /*to*/) { return false; }

  // Linear algebra: see linalg.h. Never recorded.
  virtual void factor(const linalg::Factoring& work);
  virtual void substitute(const linalg::Substitution& work);
  // A Fourier transform over the last axes, unless Capabilities::is_host. Both views are row-major,
  // and aligned as complex numbers. RealBackward overwrites its input, which is exactly Hermitian.
  virtual void fourier(linalg::Direction direction, const Shape& lengths, const View& input,
                       const View& output);

  // Only with Capabilities::records.
  virtual std::unique_ptr<Recorder> make_recorder(const RecorderSettings& settings);

  // Only with Capabilities::defers_index_errors. Both can be recorded.
  // Sets the bool `flag` to whether a kernel has met a bad index that is yet to be raised.
  virtual void read_fault(const View& flag);
  // If the bool `flag` is set, writes a gather's output back to its source.
  virtual void restore(const Gather& gather, const View& flag);

  // Helpers built on the above. `order` is as for dense_strides.

  // Gives memory and strides to a view that has a shape and a dtype.
  void allocate(View& view, const Axes& order = {});
  View empty(const Shape& shape, DType dtype, const Axes& order = {});
  // Between views of one shape, converting the dtype if they differ.
  void copy(const View& from, const View& to);
  void fill(const View& to, Scalar value);
  // `view` itself if it is dense in that order, and else a copy that is.
  View dense(const View& view, const Axes& order = {});
};

// Throws if the device is not there, saying why and what to do.
Backend& backend_of(Device device);

inline Backend& host_backend() { return backend_of(Device{}); }

// How the core reaches the back end of one type of device. It calls these each time, perhaps with
// the GIL held.
struct BackendEntry {
  const Capabilities& (*capabilities)();
  Backend& (*backend)(int index);
};

// Installs another back end and returns the one before, so that a test can stand in for a device.
// No other thread may be using the library.
BackendEntry replace_backend(Device::Type type, BackendEntry entry);

// The built-in back ends.
namespace cpu {
const Capabilities& capabilities();
Backend& backend();
}  // namespace cpu
namespace cuda {
const Capabilities& capabilities();
Backend& backend(int index);
}  // namespace cuda

}  // namespace frazil::tensor
