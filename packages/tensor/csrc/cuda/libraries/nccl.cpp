// Runs collectives between GPUs with NCCL, as launches that can be recorded like any other.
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
#include "cuda/runtime/transfer.h"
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
  void on_stream(int number, cudaStream_t stream, Call call) {
    const uint32_t count = ++started_[number];
    try {
      call();
    } catch (...) {
      --started_[number];
      throw;
    }
    const auto address = reinterpret_cast<CUdeviceptr>(&finished_->of[number]);
    if (FRAZIL_CUDA_FUNCTION(driver, cuStreamWriteValue32)(stream, address, count, 0)) {
      throw std::runtime_error("CUDA failed to mark the end of a collective");
    }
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

// Its words are the addresses of the input and the output.
class NcclCall final : public cuda::Transfer {
 public:
  NcclCall(ncclComm_t communicator, Exchange exchange, int root, const View& input,
           const View& output)
      : communicator_(communicator),
        exchange_(exchange),
        root_(root),
        dtype_(input.dtype),
        bytes_(input.size() * size_of(input.dtype)),
        sums_(output.size() * (is_kind(input.dtype, kComplex) ? 2 : 1)) {}

  void run(const cuda::Words& words, const cuda::Grid&, void*, cudaStream_t stream) override {
    check(enqueue(reinterpret_cast<void*>(words[0]), reinterpret_cast<void*>(words[1]), stream),
          kExchangeNames[static_cast<int>(exchange_)]);
  }

 private:
  ncclResult_t enqueue(const void* from, void* to, cudaStream_t stream) const {
    switch (exchange_) {
      case Exchange::AllReduce:
        return NCCL(ncclAllReduce)(from, to, sums_, summand_type(dtype_), ncclSum, communicator_,
                                   stream);
      case Exchange::ReduceScatter:
        return NCCL(ncclReduceScatter)(from, to, sums_, summand_type(dtype_), ncclSum,
                                       communicator_, stream);
      case Exchange::Reduce:
        return NCCL(ncclReduce)(from, to, sums_, summand_type(dtype_), ncclSum, root_,
                                communicator_, stream);
      case Exchange::AllGather:
        return NCCL(ncclAllGather)(from, to, bytes_, ncclUint8, communicator_, stream);
      case Exchange::Broadcast:
        return NCCL(ncclBroadcast)(from, to, bytes_, ncclUint8, root_, communicator_, stream);
      default:
        return ncclInvalidUsage;
    }
  }

  ncclComm_t communicator_;
  Exchange exchange_;
  int root_;
  DType dtype_;
  size_t bytes_, sums_;
};

// A record of a bad index is the index, and then an extent that is zero if there is none.
constexpr char kCopyFault[] = R"(
struct Arguments { long long* copy; const volatile long long* record; };
extern "C" __global__ void copy_fault(const Arguments p) {
  p.copy[0] = p.record[0];
  p.copy[1] = p.record[1];
})";

constexpr char kAdoptFault[] = R"(
struct Arguments { const long long* copies; volatile long long* record; long long ranks; };
extern "C" __global__ void adopt_fault(const Arguments p) {
  for (long long rank = 0; rank < p.ranks; ++rank) {
    if (p.copies[2 * rank + 1] == 0) continue;
    p.record[0] = p.copies[2 * rank];
    p.record[1] = p.copies[2 * rank + 1];
    return;
  }
})";

// Its communicator is never destroyed, since NCCL would wait for the end of every graph that uses
// it.
class NcclLink final : public GpuLink {
 public:
  NcclLink(const ncclUniqueId& id, int rank, int size, int gpu, double timeout)
      : gpu_(gpu), size_(size), context_(cuda::device_context(gpu)) {
    // NCCL joins whichever GPU is current.
    ::frazil::cuda::check(cudaSetDevice(gpu), "choosing this rank's GPU");
    watchdog_ = Watchdog::start(rank, timeout);
    const auto join = [&] { return NCCL(ncclCommInitRank)(&communicator_, size, id, rank); };
    check(watchdog_->on_host(join), "joining the ranks");
    watchdog_->ask(communicator_);
  }

  void check_lookups(bool wait) override {
    {
      const cuda::Queue::Lock lock(context_.queue);
      const auto* record = reinterpret_cast<const volatile int64_t*>(context_.faults.address());
      if (record[1] == 0 && !(wait && context_.faults.unchecked)) return;
    }
    cuda::backend(gpu_).synchronize();
  }

  void exchange(Backend& backend, Exchange exchange, int root, const View& input,
                const View& output) override {
    cuda::Command command(std::make_shared<NcclCall>(communicator_, exchange, root, input, output));
    command.add(input, false);
    command.add(output, true);
    const cuda::Queue::Lock lock(context_.queue);
    static_cast<cuda::Dispatcher&>(backend).submit(std::move(command));
  }

  void share_faults(Backend& backend) override {
    const View own = backend.empty({2}, DType::Int64), all = backend.empty({size_, 2}, own.dtype);
    const cuda::Queue::Lock lock(context_.queue);
    cuda::Command copy(context_.kernels.kernel(kCopyFault, "copy_fault"));
    copy.add(own, true);
    copy.words.push_back(context_.faults.address());
    copy.fault = cuda::FaultUse::Commits;
    cuda::Command adopt(context_.kernels.kernel(kAdoptFault, "adopt_fault"));
    adopt.add(all, false);
    adopt.words.insert(adopt.words.end(), {context_.faults.address(), size_});
    adopt.fault = cuda::FaultUse::Reports;

    auto& dispatcher = static_cast<cuda::Dispatcher&>(backend);
    dispatcher.submit(std::move(copy));
    exchange(backend, Exchange::AllGather, 0, own, all);
    dispatcher.submit(std::move(adopt));
  }

  void timed(const std::function<void()>& launch) override {
    const cuda::ContextScope scope(context_.queue.context());
    const int stream = context_.queue.current();
    watchdog_->on_stream(stream, context_.queue.handle(stream), [&] {
      launch();
      cuda::backend(gpu_).flush();
    });
  }

  void close() override {
    cuda::backend(gpu_).synchronize();
    watchdog_->ask(nullptr);
  }

 private:
  int gpu_;
  int64_t size_;
  cuda::DeviceContext& context_;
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
