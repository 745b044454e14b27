// Describes a product to cuBLASLt, lists its algorithms and runs them. cuBLASLt is column-major, so
// output = a b is asked of it as output^T = b^T a^T.
#include "cuda/libraries/blas.h"

#include <cublasLt.h>

#include <cstring>

#include "cuda/libraries/data_types.h"
#include "frazil/cuda/library.h"
#include "frazil/handle.h"

#define LT(function) FRAZIL_CUDA_FUNCTION(cublasLt, cublasLt##function)

namespace frazil::tensor::cuda {
namespace {

constexpr uint64_t kMaxWorkspace = uint64_t{32} << 20;  // NVIDIA's advice for Hopper
constexpr int kMaxCandidates = 8;
constexpr int kUnsplitRank =
    1 << 10;  // Ranks start here for the fallbacks that do not split the inner axis.
constexpr double kWorthTuning = 1 << 22;  // multiplications

using Matrix = Product::Matrix;

void check_blas(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  throw std::runtime_error(std::string("matmul failed in cuBLASLt: ") +
                           LT(GetStatusString)(status));
}

void destroy_operation(cublasLtMatmulDesc_t handle) { LT(MatmulDescDestroy)(handle); }
void destroy_layout(cublasLtMatrixLayout_t handle) { LT(MatrixLayoutDestroy)(handle); }
void destroy_preference(cublasLtMatmulPreference_t handle) { LT(MatmulPreferenceDestroy)(handle); }
using LayoutHandle = Handle<cublasLtMatrixLayout_t, destroy_layout>;

LayoutHandle make_layout(const Product& problem, const Matrix& matrix, int64_t rows,
                         int64_t columns) {
  if (matrix.transposed) std::swap(rows, columns);
  cublasLtMatrixLayout_t layout;
  check_blas(LT(MatrixLayoutCreate)(&layout, library_type(DType(problem.dtype)).value(), columns,
                                    rows, matrix.leading));
  LayoutHandle owner(layout);
  const auto set = [&](cublasLtMatrixLayoutAttribute_t attribute, auto value) {
    check_blas(LT(MatrixLayoutSetAttribute)(layout, attribute, &value, sizeof value));
  };
  if (problem.batch > 1) {
    set(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<int32_t>(problem.batch));
    set(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, matrix.batch_stride);
  }
  return owner;
}

cublasLtEpilogue_t epilogue_of(const Product& p) {
  int bits = p.bias ? CUBLASLT_EPILOGUE_BIAS : 0;
  if (p.gelu) {
    bits |= p.keeps_argument ? CUBLASLT_EPILOGUE_GELU_AUX : CUBLASLT_EPILOGUE_GELU;
  }
  return bits ? static_cast<cublasLtEpilogue_t>(bits) : CUBLASLT_EPILOGUE_DEFAULT;
}

// cuBLASLt's description of a problem.
class Operation {
 public:
  Operation(cublasLtHandle_t handle, const Product& p)
      : handle_(handle),
        problem_(p),
        a_(make_layout(p, p.a, p.m, p.k)),
        b_(make_layout(p, p.b, p.k, p.n)),
        addend_(
            make_layout(p, {0, p.addend_leading ? p.addend_leading : p.n, p.m * p.n, 0}, p.m, p.n)),
        output_(make_layout(p, {0, p.n, p.m * p.n, 0}, p.m, p.n)) {
    const auto dtype = DType(p.dtype);
    cublasLtMatmulDesc_t operation;
    check_blas(LT(MatmulDescCreate)(&operation,
                                    is_double(dtype) ? CUBLAS_COMPUTE_64F
                                    : p.tf32         ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                     : CUBLAS_COMPUTE_32F,
                                    library_type(compute_type(dtype)).value()));
    operation_ = decltype(operation_)(operation);
    set(CUBLASLT_MATMUL_DESC_TRANSA, p.b.transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    set(CUBLASLT_MATMUL_DESC_TRANSB, p.a.transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    set(CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue_of(p));
    if (p.keeps_argument) set(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD, p.n);
  }

  // The likeliest to be fast first.
  std::vector<cublasLtMatmulHeuristicResult_t> algorithms(int most, bool may_split) const {
    cublasLtMatmulPreference_t preference;
    check_blas(LT(MatmulPreferenceCreate)(&preference));
    const Handle<cublasLtMatmulPreference_t, destroy_preference> owner(preference);
    const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
      check_blas(LT(MatmulPreferenceSetAttribute)(preference, attribute, &value, sizeof value));
    };
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kMaxWorkspace);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, static_cast<uint32_t>(problem_.b.alignment));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, static_cast<uint32_t>(problem_.a.alignment));
    if (problem_.addend_leading) prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, uint32_t{16});
    // The other schemes round partial sums to the output's dtype.
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
           uint32_t{may_split ? CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE
                              : CUBLASLT_REDUCTION_SCHEME_NONE});
    std::vector<cublasLtMatmulHeuristicResult_t> results(most);
    int found = 0;
    const cublasStatus_t status =
        LT(MatmulAlgoGetHeuristic)(handle_, operation_.get(), b_.get(), a_.get(), addend_.get(),
                                   output_.get(), preference, most, results.data(), &found);
    if (status == CUBLAS_STATUS_NOT_SUPPORTED || status == CUBLAS_STATUS_INVALID_VALUE) return {};
    check_blas(status);
    results.resize(found);
    return results;
  }

  void run(const cublasLtMatmulHeuristicResult_t& algorithm, const Words& words, void* workspace,
           cudaStream_t stream) const {
    // Each serves as a real scalar and as a complex one.
    alignas(16) static constexpr float kOne[2] = {1, 0};
    alignas(16) static constexpr double kDoubleOne[2] = {1, 0}, kZero[2] = {0, 0};
    const void* one =
        is_double(DType(problem_.dtype)) ? static_cast<const void*>(kDoubleOne) : kOne;
    const auto at = [&](int i) { return reinterpret_cast<void*>(words[i]); };
    if (problem_.bias) set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, at(3));
    if (problem_.keeps_argument) set(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER, at(5));
    const bool adds = problem_.addend_leading;
    check_blas(LT(Matmul)(handle_, operation_.get(), one, at(1), b_.get(), at(0), a_.get(),
                          adds ? one : kZero, at(adds ? 4 : 2), addend_.get(), at(2), output_.get(),
                          &algorithm.algo, workspace, algorithm.workspaceSize, stream));
  }

 private:
  template <class T>
  void set(cublasLtMatmulDescAttributes_t attribute, T value) const {
    check_blas(LT(MatmulDescSetAttribute)(operation_.get(), attribute, &value, sizeof value));
  }

  cublasLtHandle_t handle_;
  Product problem_;
  LayoutHandle a_, b_, addend_, output_;
  Handle<cublasLtMatmulDesc_t, destroy_operation> operation_;
};

class Algorithm final : public Routine {
 public:
  Algorithm(std::shared_ptr<const Operation> operation, cublasLtMatmulHeuristicResult_t algorithm)
      : operation_(std::move(operation)), algorithm_(algorithm) {}

  size_t workspace_bytes() const override { return algorithm_.workspaceSize; }
  void run(const Words& words, const Grid&, void* workspace, cudaStream_t stream) override {
    operation_->run(algorithm_, words, workspace, stream);
  }

 private:
  std::shared_ptr<const Operation> operation_;
  cublasLtMatmulHeuristicResult_t algorithm_;
};

AlgorithmTraits traits_of(const cublasLtMatmulAlgo_t& algorithm) {
  const auto get = [&](cublasLtMatmulAlgoConfigAttributes_t attribute, auto value) {
    size_t written;
    check_blas(
        LT(MatmulAlgoConfigGetAttribute)(&algorithm, attribute, &value, sizeof value, &written));
    return value;
  };
  const uint16_t cluster = get(CUBLASLT_ALGO_CONFIG_CLUSTER_SHAPE_ID, uint16_t{});
  return {get(CUBLASLT_ALGO_CONFIG_ID, int32_t{}), get(CUBLASLT_ALGO_CONFIG_SPLITK_NUM, int32_t{}),
          cluster == CUBLASLT_CLUSTER_SHAPE_1x1x1 || cluster == CUBLASLT_CLUSTER_SHAPE_2x1x1 ||
              cluster == CUBLASLT_CLUSTER_SHAPE_1x2x1};
}

// The batch is the groups, and the matrices' rows are images of one pixel.
Contraction contraction_of(const Product& p) {
  const auto row = [](const Matrix& x) { return x.transposed ? 1 : x.leading; };
  const auto column = [](const Matrix& x) { return x.transposed ? x.leading : 1; };
  Contraction c{DType(p.dtype),
                Convolution::Forward,
                {{p.m, p.batch, p.k, 1, 1, 1}, {row(p.a), p.a.batch_stride, column(p.a)}},
                {{p.batch, p.n, p.k, 1, 1, 1}, {p.b.batch_stride, column(p.b), row(p.b)}},
                {{p.m, p.batch, p.n, 1, 1, 1}, {p.n, p.m * p.n, 1}}};
  c.bias = p.bias;
  c.addend = p.addend_leading;
  c.gelu = p.gelu;
  c.keeps_argument = p.keeps_argument;
  return c;
}

}  // namespace

int64_t blas_version() { return LT(GetVersion)(); }

Blas::Blas(DeviceContext& context) : context_(context), routines_(context.queue) {
  check_blas(LT(Create)(&handle_));
  platform_ = "cublasLt " + std::to_string(context.platform.cublas) + " on " + context.model + "\n";
}

Blas& DeviceContext::blas() {
  if (!blas_) blas_ = std::make_shared<Blas>(*this);
  return *blas_;
}

Candidates Blas::find(const Product& problem, int first, bool all) const {
  const auto operation = std::make_shared<const Operation>(handle_, problem);
  Candidates found;
  const auto add = [&](int base, int most) {
    int rank = base;
    for (const auto& algorithm : operation->algorithms(most, base != kUnsplitRank)) {
      const AlgorithmTraits traits = traits_of(algorithm.algo);
      if (rank >= first && (all || found.empty()) &&
          !is_faulty(context_.platform, problem, traits)) {
        found.push_back({rank,
                         "cuBLASLt " + std::to_string(rank) + ": algorithm " +
                             std::to_string(traits.id) + ", splits " +
                             std::to_string(traits.splits),
                         std::make_shared<Algorithm>(operation, algorithm)});
      }
      ++rank;
    }
  };
  // A list's order may depend on its length, so a rank always refers to the long one.
  if (!all && first == 0) add(0, 1);
  if (found.empty()) add(0, kMaxCandidates);
  if (found.empty()) add(kUnsplitRank, kMaxCandidates);
  return found;
}

RoutinePtr Blas::routine(const Product& problem, bool tunes) {
  tunes &= double(problem.batch) * problem.m * problem.n * problem.k >= kWorthTuning;
  std::string key(reinterpret_cast<const char*>(&problem), sizeof problem);
  return routines_.get(key += char(tunes), [&] {
    int64_t numbers[sizeof problem / sizeof(int64_t)];
    std::memcpy(numbers, &problem, sizeof problem);
    std::string name = platform_ + "matmul";
    for (int64_t number : numbers) name += " " + std::to_string(number);
    return std::make_shared<TunedRoutine>(
        context_, name, tunes ? std::optional(contraction_of(problem)) : std::nullopt, tunes, false,
        [this, problem](int first, bool all) { return find(problem, first, all); });
  });
}

}  // namespace frazil::tensor::cuda
