// Sets up test operands, and compares each candidate algorithm's results with a reference kernel's.
#include "cuda/libraries/verification.h"

#include <algorithm>

#include "cuda/replay/arena.h"
#include "cuda/runtime/utility_kernels.h"

namespace frazil::tensor::cuda {
namespace {

constexpr char kDoing[] = "checking an algorithm";
// Our own sums are slow, so long ones make for a smaller sample.
constexpr int64_t kSampledTerms = 1 << 24, kFewestSamples = 128, kMostSamples = 4096;
constexpr int64_t kTermsABlock = 16 * kThreads;
constexpr int64_t kExpectedBytes = kMostSamples * 2 * sizeof(float), kVerdictBytes = 4096;
enum Word { kX, kW, kY, kBias, kAddend, kArgument, kWordCount };

// In elements, from the first to the last.
int64_t span_of(const Contraction::Layout& layout) {
  int64_t span = 1;
  for (int i = 0; i < layout.kRank; ++i) span += (layout.shape[i] - 1) * layout.strides[i];
  return span;
}

Word output_of(Convolution::Pass pass) {
  return pass == Convolution::Forward ? kY : pass == Convolution::InputGradient ? kX : kW;
}

// verify.cuh's `format`.
char format_of(DType dtype) {
  if (dtype == DType::Float16) return 'h';
  if (dtype == DType::BFloat16) return 'b';
  if (real_type(dtype) == DType::Float32) return 'f';
  if (real_type(dtype) == DType::Float64) return 'd';
  unexpected_dtype("the check of a library's result", dtype);
}

}  // namespace

int64_t Contraction::terms() const {
  const auto places = [](const Layout& a) { return a.shape[3] * a.shape[4] * a.shape[5]; };
  if (pass == Convolution::WeightGradient) return y.shape[0] * places(y);
  return w.shape[pass == Convolution::Forward ? 2 : 1] * places(w);
}

TestBench::TestBench(DeviceContext& context, const Contraction& problem, const Words& like,
                     size_t workspace_bytes)
    : context_(context),
      problem_(problem),
      stream_(context.queue.handle(context.queue.current())),
      words_(kWordCount),
      terms_(problem.terms()),
      samples_(std::clamp(kSampledTerms / terms_, kFewestSamples, kMostSamples)) {
  const int64_t results = span_of(problem.y);
  const int64_t counts[kWordCount] = {span_of(problem.x),
                                      span_of(problem.w),
                                      results,
                                      problem.bias * problem.y.shape[2],
                                      problem.addend * results,
                                      problem.keeps_argument * results};
  for (int i = 0; i < kWordCount; ++i) {
    if (counts[i] == 0) continue;
    words_[i] = operand_bytes_ + (like[i] & 15);
    operand_bytes_ = aligned_in_arena(words_[i] + counts[i] * size_of(problem.dtype));
  }
  context.queue.flush();
  operands_ =
      context.memory.arena(operand_bytes_ + kExpectedBytes + kVerdictBytes + workspace_bytes);
  expected_ = operands_ + operand_bytes_;
  verdicts_ = reinterpret_cast<Verdict*>(expected_ + kExpectedBytes);
  workspace_ = expected_ + kExpectedBytes + kVerdictBytes;
  for (int i = 0; i < kWordCount; ++i) {
    if (counts[i] != 0) words_[i] += reinterpret_cast<int64_t>(operands_);
  }
  context.before_library_call();
  fill_with_noise(context, operands_, operand_bytes_);
}

void TestBench::run(Routine& routine) const { routine.run(words_, {}, workspace_, stream_); }

const Contraction::Layout& TestBench::output() const {
  const Word word = output_of(problem_.pass);
  return word == kX ? problem_.x : word == kW ? problem_.w : problem_.y;
}

void TestBench::launch(Mode mode, dim3 blocks, const Verdict* verdict) const {
  const Contraction& p = problem_;
  Words words = words_;
  for (const Contraction::Layout* layout : {&p.x, &p.w, &p.y}) {
    words.insert(words.end(), layout->shape, layout->shape + layout->kRank);
    words.insert(words.end(), layout->strides, layout->strides + layout->kRank);
  }
  for (const int64_t* spatial : {p.padding, p.stride, p.dilation}) {
    words.insert(words.end(), spatial, spatial + 3);
  }
  words.insert(words.end(),
               {output_of(p.pass), format_of(p.dtype), is_kind(p.dtype, kComplex), p.gelu, terms_,
                samples_, span_of(output()), mode == Judge, reinterpret_cast<int64_t>(expected_),
                reinterpret_cast<int64_t>(verdict)});
  utility_kernel(context_, UtilityKernel::Verify)
      ->run(words, {blocks, dim3(kThreads)}, nullptr, stream_);
}

std::vector<bool> TestBench::verify(const std::vector<Routine*>& routines) const {
  fill_with_signs(context_, operands_, operand_bytes_, problem_.dtype);
  check(cudaMemsetAsync(expected_, 0, kExpectedBytes + kVerdictBytes, stream_), kDoing);
  launch(Expect, dim3(samples_, std::min<int64_t>(ceil_div(terms_, kTermsABlock), 256)), nullptr);
  const int64_t results = span_of(output());
  for (size_t i = 0; i < routines.size(); ++i) {
    // Bytes of 0xff make a NaN, which shows what a routine leaves unwritten.
    for (const Word word : {output_of(problem_.pass), kArgument}) {
      if (words_[word] == 0) continue;
      check(cudaMemsetAsync(reinterpret_cast<void*>(words_[word]), 0xff,
                            results * size_of(problem_.dtype), stream_),
            kDoing);
    }
    run(*routines[i]);
    launch(Judge, dim3(8 * context_.hardware.processors), verdicts_ + i);
  }
  std::vector<Verdict> verdicts(routines.size());
  check(cudaMemcpyAsync(verdicts.data(), verdicts_, verdicts.size() * sizeof(Verdict),
                        cudaMemcpyDeviceToHost, stream_),
        kDoing);
  check(cudaStreamSynchronize(stream_), kDoing);

  std::vector<bool> largest(verdicts.size());
  for (const Verdict& leader : verdicts) {
    std::vector<bool> group;
    for (const Verdict& other : verdicts) {
      group.push_back(other.errors == 0 && other.checksum == leader.checksum);
    }
    if (std::count(group.begin(), group.end(), true) >
        std::count(largest.begin(), largest.end(), true)) {
      largest = std::move(group);
    }
  }
  return largest;
}

}  // namespace frazil::tensor::cuda
