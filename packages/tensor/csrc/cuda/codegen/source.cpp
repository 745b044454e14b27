// Joins the device headers, a launch's settings and its program into one source for NVRTC.
#include "cuda/codegen/source.h"

#include <algorithm>

namespace frazil::tensor::cuda {
namespace {

// CMake writes each file of device/ here as a string, named like text_of_map.
#include "device_text.inc"

#define FRAZIL_SHARED_SOURCE(...) #__VA_ARGS__
constexpr char kScalarHelpers[] =
#include "kernel/scalar_helpers.inc"
    ;

bool has_complex(const Program& program) {
  return std::any_of(program.code.begin(), program.code.end(),
                     [](const Instruction& i) { return is_kind(i.dtype, kComplex); });
}

}  // namespace

const KernelTemplate kMap{"map", text_of_map}, kSweep{"sweep", text_of_sweep},
    kRows{"rows", text_of_rows}, kLongRows{"long_rows", text_of_long_rows},
    kScan{"scan", text_of_scan}, kSort{"sort", text_of_sort}, kGather{"gather", text_of_gather},
    kScatter{"scatter", text_of_scatter}, kRestore{"restore", text_of_restore},
    kSearch{"search", text_of_search}, kTally{"tally", text_of_tally},
    kRadix{"radix", text_of_radix}, kPartition{"partition", text_of_partition},
    kSelect{"select", text_of_select}, kRuns{"runs", text_of_runs},
    kScatterLines{"scatter_lines", text_of_scatter_lines},
    kIntegerProduct{"integer_product", text_of_integer_product},
    kTranspose{"transpose", text_of_transpose}, kResample{"resample", text_of_resample},
    kResampleTerms{"resample_terms", text_of_resample_terms},
    kResampleWeights{"resample_weights", text_of_resample_weights},
    kDepthwise{"depthwise", text_of_depthwise},
    kShortAttention{"short_attention", text_of_short_attention},
    kTiledAttention{"tiled_attention", text_of_tiled_attention},
    kBiasTiles{"bias_tiles", text_of_bias_tiles};

const char* type_name(DType dtype) {
  switch (dtype) {
      // clang-format off
    case DType::Bool: return "bool";
    case DType::Int8: return "signed char";
    case DType::Int16: return "short";
    case DType::Int32: return "int";
    case DType::Int64: return "i64";
    case DType::UInt8: return "unsigned char";
    case DType::UInt16: return "unsigned short";
    case DType::UInt32: return "unsigned";
    case DType::UInt64: return "u64";
    case DType::Float16: return "Float16";
    case DType::BFloat16: return "BFloat16";
    case DType::Float32: return "float";
    case DType::Float64: return "double";
    case DType::Complex64: return "Complex<float>";
    case DType::Complex128: return "Complex<double>";
      // clang-format on
  }
  unexpected_dtype("generated CUDA code", dtype);
}

std::string source_of(const Launch& launch) {
  std::string text = text_of_numbers;
  // The settings name Loop before loops.cuh, which needs the others, defines it.
  text += "template <int Rank, u64 Moving, u64 Unit> struct Loop;\n";
  text.append(launch.settings).append(text_of_lanes).append(text_of_loops);
  if (launch.program) {
    text += text_of_math;
    if (has_complex(*launch.program)) text += text_of_complex;
    text.append(kScalarHelpers).append("\n").append(text_of_totals);
    text.append(stages_of(*launch.program, launch.staging)).append(text_of_pieces);
  }
  const auto is_for = [&](auto&... kernels) { return ((&launch.kernel == &kernels) || ...); };
  if (is_for(kRows, kLongRows)) text += text_of_teams;
  if (is_for(kSort, kRadix, kPartition, kSelect)) text += text_of_keys;
  if (is_for(kRadix, kPartition, kSelect, kScatterLines, kIntegerProduct, kResampleTerms))
    text += text_of_warps;
  if (is_for(kScatterLines)) text += text_of_totals;
  if (is_for(kRuns, kScatter)) text += text_of_run;
  if (is_for(kShortAttention, kTiledAttention)) text += text_of_tensor_cores;
  if (is_for(kTiledAttention)) {
    text.append(text_of_math).append(kScalarHelpers).append("\n").append(text_of_tiles);
  }
  return text + launch.kernel.text;
}

}  // namespace frazil::tensor::cuda
