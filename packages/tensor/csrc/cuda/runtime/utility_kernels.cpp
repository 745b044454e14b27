// The source and launches of the utility kernels.
#include "cuda/runtime/utility_kernels.h"

#include <algorithm>

#include "frazil/handle.h"

namespace frazil::tensor::cuda {
namespace {

constexpr size_t kCopiesALaunch = 32;
constexpr int64_t kHostNanosecondsALaunch = 25'000;

constexpr char kCopy[] = R"(
struct Copy { char* to; const char* from; long long bytes; };
struct Copies { Copy list[32]; };
extern "C" __global__ void copy(const __grid_constant__ Copies p) {
  const Copy c = p.list[blockIdx.y];
  const long long first = blockIdx.x * blockDim.x + threadIdx.x, step = gridDim.x * blockDim.x;
  const long long wide = ((long long)c.to | (long long)c.from) % 16 == 0 ? c.bytes / 16 : 0;
  for (long long i = first; i < wide; i += step) ((int4*)c.to)[i] = ((const int4*)c.from)[i];
  for (long long i = 16 * wide + first; i < c.bytes; i += step) c.to[i] = c.from[i];
})";

constexpr char kNoise[] = R"(
struct Span { uint2* data; long long count; unsigned long long random_bits, set_bits; };
extern "C" __global__ void noise(const Span p) {
  for (long long i = blockIdx.x * blockDim.x + threadIdx.x; i < p.count;
       i += gridDim.x * blockDim.x) {
    unsigned long long x = (i + 1) * 0x9e3779b97f4a7c15ull;
    x = (x ^ x >> 29) * 0xbf58476d1ce4e5b9ull;
    x = ((x ^ x >> 32) & p.random_bits) | p.set_bits;
    p.data[i] = {unsigned(x), unsigned(x >> 32)};
  }
})";

// A cycle is under a nanosecond, and near enough.
constexpr char kDelay[] = R"(
extern "C" __global__ void delay(const long long nanoseconds) {
  for (const long long start = clock64(); clock64() - start < 3 * nanoseconds / 2;) {}
})";

constexpr char kReadFault[] = R"(
struct Arguments { bool* flag; const volatile long long* record; };
extern "C" __global__ void read_fault(const Arguments p) { *p.flag = p.record[1] != 0; }
)";

constexpr char kAssertNoFault[] = R"(
extern "C" __global__ void assert_no_fault(const volatile long long* record) {
  assert(record[1] == 0 && "frazil: an index or a label is out of range");
})";

#include "device_text.inc"

void destroy_event(cudaEvent_t event) { cudaEventDestroy(event); }

void fill_words(DeviceContext& context, void* data, size_t bytes, uint64_t random_bits,
                uint64_t set_bits) {
  utility_kernel(context, UtilityKernel::Noise)
      ->run({reinterpret_cast<int64_t>(data), int64_t(bytes / 8), int64_t(random_bits),
             int64_t(set_bits)},
            {dim3(2048), dim3(kThreads)}, nullptr, context.queue.handle(context.queue.current()));
}

}  // namespace

RoutinePtr utility_kernel(DeviceContext& context, UtilityKernel which) {
  static constexpr KernelTemplate kKernels[] = {{"copy", kCopy},
                                                {"noise", kNoise},
                                                {"delay", kDelay},
                                                {"read_fault", kReadFault},
                                                {"assert_no_fault", kAssertNoFault},
                                                {"verify", text_of_verify}};
  const KernelTemplate& kernel = kKernels[static_cast<int>(which)];
  return context.kernels.kernel(kernel.text, kernel.name);
}

std::vector<Command> copies(const RoutinePtr& kernel, const std::vector<Copy>& list) {
  std::vector<Command> commands;
  for (size_t first = 0; first < list.size(); first += kCopiesALaunch) {
    const size_t count = std::min(kCopiesALaunch, list.size() - first);
    Command& command = commands.emplace_back(kernel);
    command.words.reserve(3 * kCopiesALaunch);
    int64_t longest = 1;
    for (size_t i = first; i < first + count; ++i) {
      command.words.insert(command.words.end(), {list[i].to, list[i].from, list[i].bytes});
      longest = std::max(longest, list[i].bytes);
    }
    command.words.resize(3 * kCopiesALaunch);
    const int64_t blocks = std::min<int64_t>(ceil_div(longest, 16 * kThreads), 2048 / count);
    command.grid = {dim3(blocks, count), dim3(kThreads)};
  }
  return commands;
}

void fill_with_noise(DeviceContext& context, void* data, size_t bytes) {
  fill_words(context, data, bytes, 0x83ff83ff83ff83ff, 0x3c003c003c003c00);
}

void fill_with_signs(DeviceContext& context, void* data, size_t bytes, DType dtype) {
  const FloatFormat& format = traits_of(dtype).format;
  const int bits = 8 * size_of(real_type(dtype));
  uint64_t signs = 0, ones = 0;
  for (int shift = 0; shift < 64; shift += bits) {
    signs |= uint64_t{1} << (shift + bits - 1);
    ones |= uint64_t(format.bias()) << (shift + format.fraction_bits);
  }
  fill_words(context, data, bytes, signs, ones);
}

std::vector<double> time_each(DeviceContext& context, size_t count, size_t launches,
                              const std::function<void(size_t)>& work) {
  const cudaStream_t stream = context.queue.handle(context.queue.current());
  std::vector<Handle<cudaEvent_t, destroy_event>> events;
  for (size_t i = 0; i <= count; ++i) {
    cudaEvent_t event;
    check(cudaEventCreate(&event), "timing kernels");
    events.emplace_back(event);
  }
  // The host gets a head start, or a short kernel would be charged the time that it takes to
  // launch.
  const int64_t nanoseconds = std::min<int64_t>(launches + 1, 1024) * kHostNanosecondsALaunch;
  utility_kernel(context, UtilityKernel::Delay)
      ->run({nanoseconds}, {dim3(1), dim3(1)}, nullptr, stream);
  for (size_t i = 0; i <= count; ++i) {
    check(cudaEventRecord(events[i].get(), stream), "timing kernels");
    if (i < count) work(i);
  }
  check(cudaStreamSynchronize(stream), "work on the GPU");
  std::vector<double> seconds;
  for (size_t i = 0; i < count; ++i) {
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, events[i].get(), events[i + 1].get()),
          "timing kernels");
    seconds.push_back(milliseconds * 1e-3);
  }
  return seconds;
}

}  // namespace frazil::tensor::cuda
