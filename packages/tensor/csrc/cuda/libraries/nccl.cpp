// Runs collectives between GPUs with NCCL, on the current stream.
#include "cuda/libraries/nccl.h"

#include <cuda.h>
#include <nccl.h>

#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <thread>
#include <utility>

#include "cuda/api.h"
#include "cuda/runtime/dispatcher.h"
#include "frazil/cuda/check.h"
#include "frazil/cuda/library.h"

#define NCCL(function) FRAZIL_CUDA_FUNCTION(nccl, function)

namespace frazil::tensor::collectives {
namespace {

void check(ncclResult_t result, const char* doing) {
  if (result == ncclSuccess) return;
  throw std::runtime_error(std::string("NCCL failed in ") + doing + ": " +
                           NCCL(ncclGetErrorString)(result) + ". " +
                           NCCL(ncclGetLastError)(nullptr));
}

// Sums wrap around, so the sign of an integer does not matter.
ncclDataType_t summand_type(DType dtype) {
  const DType real = real_type(dtype);
  if (real == DType::Float16) return ncclFloat16;
  if (real == DType::BFloat16) return ncclBfloat16;
  if (real == DType::Float32) return ncclFloat32;
  if (real == DType::Float64) return ncclFloat64;
  if (is_kind(dtype, kInteger) && size_of(dtype) == 4) return ncclUint32;
  if (is_kind(dtype, kInteger) && size_of(dtype) == 8) return ncclUint64;
  unexpected_dtype("a sum by NCCL", dtype);
}

// A connection that breaks, or a rank that stalls, leaves a collective's kernel running for ever,
// and with it any call that waits for the GPU. No rank can go on, and the thread that could raise
// may be stuck in the driver, so this ends the process, whereupon the other ranks end too.
//
// It makes no call of CUDA, which might wait for that thread. Instead, each stream writes to host
// memory how many collectives it has finished.
class Watchdog {
 public:
  // The GPU's context must be current.
  static std::shared_ptr<Watchdog> start(int rank, double timeout) {
    auto watchdog = std::make_shared<Watchdog>();
    void* page = nullptr;  // Never freed: that would wait for the GPU.
    ::frazil::cuda::check(cudaHostAlloc(&page, sizeof(Counts), cudaHostAllocMapped),
                          "joining the ranks");
    watchdog->finished_ = new (page) Counts{};
    std::thread(&Watchdog::watch, watchdog, rank, timeout).detach();
    return watchdog;
  }

  // Times a call that has finished when it returns.
  template <class Call>
  ncclResult_t on_host(Call call) {
    ++started_[kHost];
    const ncclResult_t result = call();
    finished_->of[kHost] = started_[kHost];
    return result;
  }

  // Times a call, and the work that it puts on a stream.
  template <class Call>
  ncclResult_t on_stream(int number, cudaStream_t stream, Call call) {
    const uint32_t count = ++started_[number];
    const ncclResult_t result = call();
    const auto address = reinterpret_cast<CUdeviceptr>(&finished_->of[number]);
    if (FRAZIL_CUDA_FUNCTION(driver, cuStreamWriteValue32)(stream, address, count, 0)) {
      throw std::runtime_error("CUDA failed to mark the end of a collective");
    }
    return result;
  }

  // It asks this communicator for errors. Once null is given, the last one is not touched again.
  void ask(ncclComm_t communicator) {
    const std::lock_guard lock(mutex_);
    communicator_ = communicator;
  }

 private:
  static constexpr int kHost = cuda::kStreamSlots;
  struct Counts {
    volatile uint32_t of[kHost + 1];
  };

  [[noreturn]] static void end_job(const std::string& reason) {
    std::fprintf(stderr, "frazil.tensor.distributed: %s\n", reason.c_str());
    std::_Exit(1);
  }

  void watch(int rank, double timeout) {
    constexpr std::chrono::duration<double> kPeriod(0.2);
    const std::string ends = "rank " + std::to_string(rank) + " of a group ends the job, because ";
    uint32_t seen[kHost + 1] = {};
    double waited[kHost + 1] = {};  // Counted in periods, so that a suspended job is not ended.
    for (;;) {
      std::this_thread::sleep_for(kPeriod);
      for (int i = 0; i <= kHost; ++i) {
        const uint32_t finished = finished_->of[i];
        const bool waits = std::exchange(seen[i], finished) == finished && started_[i] != finished;
        waited[i] = waits ? waited[i] + kPeriod.count() : 0;
        if (waited[i] <= timeout + kPeriod.count()) continue;
        end_job(ends + "its GPU has waited for the others longer than init(timeout=...) allows");
      }
      const std::lock_guard lock(mutex_);
      ncclResult_t state = ncclSuccess;
      if (communicator_) NCCL(ncclCommGetAsyncError)(communicator_, &state);
      if (state == ncclSuccess || state == ncclInProgress) continue;
      end_job(ends + "NCCL lost another rank: " + NCCL(ncclGetErrorString)(state) + ". " +
              NCCL(ncclGetLastError)(nullptr));
    }
  }

  std::atomic<uint32_t> started_[kHost + 1] = {};  // By stream, as are the counts.
  Counts* finished_ = nullptr;
  std::mutex mutex_;
  ncclComm_t communicator_ = nullptr;
};

class NcclLink final : public GpuLink {
 public:
  NcclLink(const ncclUniqueId& id, int rank, int size, int gpu, double timeout) : gpu_(gpu) {
    cuda::backend(gpu);
    // NCCL joins whichever GPU is current.
    ::frazil::cuda::check(cudaSetDevice(gpu), "choosing this rank's GPU");
    watchdog_ = Watchdog::start(rank, timeout);
    const auto join = [&] { return NCCL(ncclCommInitRank)(&communicator_, size, id, rank); };
    check(watchdog_->on_host(join), "joining the ranks");
    watchdog_->ask(communicator_);
  }

  void check_lookups() override {
    cuda::DeviceContext& context = cuda::device_context(gpu_);
    {
      const cuda::Queue::Lock lock(context.queue);
      if (!context.faults.unchecked) return;
    }
    cuda::backend(gpu_).synchronize();
  }

  void exchange(Exchange exchange, int root, const View& input, const View& output) override {
    cuda::Runtime& runtime = cuda::runtime(gpu_);
    runtime.call_library({&input}, {&output}, [&](uintptr_t handle) {
      const auto stream = reinterpret_cast<cudaStream_t>(handle);
      const auto call = [&] { return enqueue(exchange, root, input, output, stream); };
      check(watchdog_->on_stream(runtime.current_stream(), stream, call),
            kExchangeNames[static_cast<int>(exchange)]);
    });
  }

  void close() override {
    cuda::backend(gpu_).synchronize();
    watchdog_->ask(nullptr);
    const auto leave = [&] { return NCCL(ncclCommDestroy)(communicator_); };
    check(watchdog_->on_host(leave), "leaving the other ranks");
  }

 private:
  ncclResult_t enqueue(Exchange exchange, int root, const View& input, const View& output,
                       cudaStream_t stream) const {
    const void* from = input.data();
    void* to = output.data();
    const size_t bytes = input.size() * size_of(input.dtype);
    const size_t sums = output.size() * (is_kind(input.dtype, kComplex) ? 2 : 1);
    switch (exchange) {
      case Exchange::AllReduce:
        return NCCL(ncclAllReduce)(from, to, sums, summand_type(input.dtype), ncclSum,
                                   communicator_, stream);
      case Exchange::ReduceScatter:
        return NCCL(ncclReduceScatter)(from, to, sums, summand_type(input.dtype), ncclSum,
                                       communicator_, stream);
      case Exchange::Reduce:
        return NCCL(ncclReduce)(from, to, sums, summand_type(input.dtype), ncclSum, root,
                                communicator_, stream);
      case Exchange::AllGather:
        return NCCL(ncclAllGather)(from, to, bytes, ncclUint8, communicator_, stream);
      case Exchange::Broadcast:
        return NCCL(ncclBroadcast)(from, to, bytes, ncclUint8, root, communicator_, stream);
      default:
        return ncclInvalidUsage;
    }
  }

  int gpu_;
  ncclComm_t communicator_ = nullptr;
  std::shared_ptr<Watchdog> watchdog_;
};

}  // namespace

std::string new_link_id() {
  ncclUniqueId id;
  check(NCCL(ncclGetUniqueId)(&id), "starting");
  return {id.internal, sizeof id.internal};
}

std::unique_ptr<GpuLink> link_gpus(const std::string& id, int rank, int size, int gpu,
                                   double timeout) {
  ncclUniqueId unique{};
  id.copy(unique.internal, sizeof unique.internal);
  return std::make_unique<NcclLink>(unique, rank, size, gpu, timeout);
}

}  // namespace frazil::tensor::collectives
