// Writes a launch as CUDA source: its sweeps as constants, and their tables of roots.
#include <cstring>
#include <locale>
#include <sstream>

#include "codegen/program.h"
#include "core/roots.h"

namespace frazil::fft::codegen {
namespace {

#include "device_text.inc"

// Returns the roots that a sweep looks up, and notes in it where each kind starts.
std::vector<Complex<double>> tabulate(Sweep& sweep) {
  std::vector<Complex<double>> roots{{1, 0}};
  const auto append = [&](int64_t count, int64_t step, int64_t order) {
    for (int64_t k = 0; k < count; ++k) roots.push_back(root_of_unity(k * step, order));
  };
  Rounds& rounds = sweep.rounds;
  for (int round = 0; round + 1 < rounds.count; ++round) {
    const int64_t radix = rounds.radix[round], fine = rounds.fine[round], span = rounds.span(round);
    rounds.table[round] = roots.size();
    for (int64_t q = 1; q < radix; q += q < fine ? 1 : fine) append(span, q, span * radix);
  }
  sweep.pair_table = roots.size();
  if (sweep.form == kHartley) {
    roots.push_back(root_of_unity(1, 8));
  } else if (sweep.form != kFourier) {
    append(sweep.points / 2 + 1, 1, sweep.points * (sweep.form == kPacked ? 2 : 4));
  }
  sweep.twist_table = roots.size();
  if (sweep.twists) {
    const int64_t length = sweep.points * sweep.groups;
    append(kTwistStep, 1, length);
    append(block_length(length, kTwistStep), kTwistStep, length);
  }
  return roots;
}

void write_sweep(std::ostream& text, const std::string& name, Sweep sweep, Precision precision) {
  const bool single = precision == Precision::kSingle;
  const char* real = single ? "float" : "double";
  text << "alignas(16) __device__ const " << real << " roots_of_" << name << "[] = {";
  text << std::hexfloat;
  for (const Complex<double>& root : tabulate(sweep)) {
    for (double part : {root.re, root.im}) text << (single ? float(part) : part) << ',';
  }
  int64_t words[sizeof(Sweep) / sizeof(int64_t)];
  std::memcpy(words, &sweep, sizeof sweep);
  text << "};\nstruct " << name << " {\n  using Real = " << real << ";\n"
       << "  static constexpr Sweep sweep() { return {";
  for (int64_t word : words) text << word << ',';
  text << "}; }\n  static __forceinline__ auto roots() { return (const Complex<Real>*)roots_of_"
       << name << "; }\n};\n";
}

}  // namespace

std::string library_source() {
  // NVRTC has no standard headers.
  return std::string("#ifdef __CUDACC_RTC__\nusing int64_t = long long;\n#endif\n") + kDeviceText;
}

std::string kernel_source(const Launch& launch, Precision precision) {
  std::ostringstream text;
  text.imbue(std::locale::classic());
  text << "using namespace frazil::fft;\nusing namespace frazil::fft::codegen;\n";
  write_sweep(text, "First", launch.sweeps[0], precision);
  if (launch.sweeps.size() > 1) write_sweep(text, "Second", launch.sweeps[1], precision);
  text << "extern \"C\" __global__ void __launch_bounds__(" << launch.threads << ", "
       << launch.resident << ") frazil_fft(const Arguments args) {\n  ";
  if (launch.sweeps.size() == 1) {
    text << "one_sweep<First>";
  } else if (launch.lag == 0) {
    text << "whole_planes<First, Second>";
  } else {
    text << "trailing_planes<First, Second, " << std::boolalpha << launch.persistent << ">";
  }
  text << "(args);\n}\n";
  return text.str();
}

}  // namespace frazil::fft::codegen
