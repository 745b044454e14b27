// Matrix products through cuBLASLt. It is column-major, so output = a b is asked of it as
// output^T = b^T a^T.
#include <cublasLt.h>

#include <algorithm>
#include <cstring>
#include <limits>
#include <map>
#include <numeric>
#include <optional>

#include "cuda/gpu.h"
#include "frazil/cuda/library.h"
#include "frazil/handle.h"

#define LT(function) FRAZIL_CUDA_FUNCTION(cublasLt, cublasLt##function)

namespace frazil::tensor::cuda {
namespace {

constexpr uint64_t kMaxWorkspace = uint64_t{32} << 20;  // NVIDIA's advice for Hopper
constexpr size_t kMaxPlans = 4096;

void check_blas(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  throw std::runtime_error(std::string("matmul failed in cuBLASLt: ") +
                           LT(GetStatusString)(status));
}

void destroy_operation(cublasLtMatmulDesc_t handle) { LT(MatmulDescDestroy)(handle); }
void destroy_layout(cublasLtMatrixLayout_t handle) { LT(MatrixLayoutDestroy)(handle); }
void destroy_preference(cublasLtMatmulPreference_t handle) { LT(MatmulPreferenceDestroy)(handle); }
using LayoutHandle = Handle<cublasLtMatrixLayout_t, destroy_layout>;

cudaDataType_t data_type(DType dtype) {
  switch (dtype) {
    case DType::Float16:
      return CUDA_R_16F;
    case DType::BFloat16:
      return CUDA_R_16BF;
    case DType::Float32:
      return CUDA_R_32F;
    case DType::Float64:
      return CUDA_R_64F;
    case DType::Complex64:
      return CUDA_C_32F;
    default:
      return CUDA_C_64F;
  }
}

bool is_double(DType dtype) { return dtype == DType::Float64 || dtype == DType::Complex128; }

// A stack of row-major matrices, or of their transposes.
struct Matrix {
  int64_t transposed, leading, batch_stride, alignment;
};

// All that a plan depends on.
struct Problem {
  int64_t dtype, batch, m, n, k, bias;
  Matrix a, b;

  bool operator<(const Problem& other) const {
    return std::memcmp(this, &other, sizeof(Problem)) < 0;
  }
};

// Empty unless the last two axes of `view` lie in a way that cuBLASLt takes.
std::optional<Matrix> as_matrix(const View& view) {
  const int rank = view.rank();
  const int64_t alignment = std::gcd(address_of(view), int64_t{256});
  for (int transposed : {0, 1}) {
    const int inner = rank - 1 - transposed, outer = rank - 2 + transposed;
    const int64_t leading = view.shape[outer] == 1 ? view.shape[inner] : view.strides[outer];
    if ((view.shape[inner] == 1 || view.strides[inner] == 1) && leading >= view.shape[inner] &&
        leading <= std::numeric_limits<int>::max()) {
      return Matrix{transposed, leading, 0, alignment};
    }
  }
  return std::nullopt;
}

// The first `axes` axes of `view` as one stride, if they step evenly forwards.
std::optional<int64_t> merged_stride(const View& view, int axes) {
  Shape shape(view.shape.begin(), view.shape.begin() + axes);
  std::vector<Strides> strides{{view.strides.begin(), view.strides.begin() + axes}};
  collapse_axes(shape, strides);
  if (shape.size() > 1 || strides[0][0] < 0) return std::nullopt;
  return shape[0] == 1 ? 0 : strides[0][0];
}

// Copies `view` only if it must, and repeats a matrix in the copy only if it must.
Matrix arrange(Backend& backend, View& view) {
  const int batch_axes = view.rank() - 2;
  if (!merged_stride(view, batch_axes)) {
    view = backend.dense(view);
  } else if (!as_matrix(view)) {
    view = repeated(backend.dense(unrepeated(view, batch_axes)), view.shape);
  }
  Matrix matrix = as_matrix(view).value();
  matrix.batch_stride = merged_stride(view, batch_axes).value();
  if (matrix.batch_stride != 0) {
    matrix.alignment = std::gcd(matrix.alignment, matrix.batch_stride * size_of(view.dtype));
  }
  return matrix;
}

// With one b for the whole batch, the matrices of a are one tall matrix, which runs faster.
void fold_batch(View& a, View& b) {
  const int rank = a.rank();
  const auto row_stride = merged_stride(a, rank - 1);
  if (rank == 2 || !row_stride || merged_stride(b, rank - 2) != 0) return;
  a.strides = {*row_stride, a.strides.back()};
  a.shape = {a.size() / a.shape.back(), a.shape.back()};
  b.shape.erase(b.shape.begin(), b.shape.end() - 2);
  b.strides.erase(b.strides.begin(), b.strides.end() - 2);
}

LayoutHandle make_layout(const Problem& problem, const Matrix& matrix, int64_t rows,
                         int64_t columns) {
  if (matrix.transposed) std::swap(rows, columns);
  cublasLtMatrixLayout_t layout;
  check_blas(LT(MatrixLayoutCreate)(&layout, data_type(DType(problem.dtype)), columns, rows,
                                    matrix.leading));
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

class Plan {
 public:
  Plan(cublasLtHandle_t handle, const Problem& p)
      : handle_(handle),
        dtype_(DType(p.dtype)),
        a_(make_layout(p, p.a, p.m, p.k)),
        b_(make_layout(p, p.b, p.k, p.n)),
        output_(make_layout(p, {0, p.n, p.m * p.n, 0}, p.m, p.n)) {
    cublasLtMatmulDesc_t operation;
    check_blas(LT(MatmulDescCreate)(&operation,
                                    is_double(dtype_) ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F,
                                    data_type(compute_type(dtype_))));
    operation_ = decltype(operation_)(operation);
    set(CUBLASLT_MATMUL_DESC_TRANSA, p.b.transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    set(CUBLASLT_MATMUL_DESC_TRANSB, p.a.transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    if (p.bias) set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
    choose_algorithm(p);
  }

  bool is_supported() const { return supported_; }
  size_t workspace_bytes() const { return choice_.workspaceSize; }

  void run(const void* a, const void* b, const void* bias, void* output, void* workspace,
           cudaStream_t stream) const {
    // Each serves as a real scalar and as a complex one.
    alignas(16) static constexpr float kOne[2] = {1, 0};
    alignas(16) static constexpr double kDoubleOne[2] = {1, 0}, kZero[2] = {0, 0};
    const void* one = is_double(dtype_) ? static_cast<const void*>(kDoubleOne) : kOne;
    if (bias) set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
    check_blas(LT(Matmul)(handle_, operation_.get(), one, b, b_.get(), a, a_.get(), kZero, output,
                          output_.get(), output, output_.get(), &choice_.algo, workspace,
                          choice_.workspaceSize, stream));
  }

 private:
  template <class T>
  void set(cublasLtMatmulDescAttributes_t attribute, T value) const {
    check_blas(LT(MatmulDescSetAttribute)(operation_.get(), attribute, &value, sizeof value));
  }

  void choose_algorithm(const Problem& p) {
    cublasLtMatmulPreference_t preference;
    check_blas(LT(MatmulPreferenceCreate)(&preference));
    const Handle<cublasLtMatmulPreference_t, destroy_preference> owner(preference);
    const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
      check_blas(LT(MatmulPreferenceSetAttribute)(preference, attribute, &value, sizeof value));
    };
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kMaxWorkspace);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, static_cast<uint32_t>(p.b.alignment));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, static_cast<uint32_t>(p.a.alignment));
    // The other schemes round partial sums to the output's dtype.
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
           uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    int found = 0;
    const cublasStatus_t status =
        LT(MatmulAlgoGetHeuristic)(handle_, operation_.get(), b_.get(), a_.get(), output_.get(),
                                   output_.get(), preference, 1, &choice_, &found);
    if (status != CUBLAS_STATUS_NOT_SUPPORTED && status != CUBLAS_STATUS_INVALID_VALUE) {
      check_blas(status);
    }
    supported_ = status == CUBLAS_STATUS_SUCCESS && found == 1;
  }

  cublasLtHandle_t handle_;
  DType dtype_;
  LayoutHandle a_, b_, output_;
  Handle<cublasLtMatmulDesc_t, destroy_operation> operation_;
  cublasLtMatmulHeuristicResult_t choice_{};
  bool supported_ = false;
};

}  // namespace

class Blas {
 public:
  Blas() { check_blas(LT(Create)(&handle_)); }

  std::shared_ptr<const Plan> plan(const Problem& problem) {
    if (plans_.size() > kMaxPlans) plans_.clear();
    auto& plan = plans_[problem];
    if (!plan) plan = std::make_shared<Plan>(handle_, problem);
    return plan;
  }

 private:
  cublasLtHandle_t handle_;
  std::map<Problem, std::shared_ptr<const Plan>> plans_;
};

Blas& Gpu::blas() {
  if (!blas_) blas_ = std::make_shared<Blas>();
  return *blas_;
}

bool Gpu::try_run(Matmul& kernel) {
  View& output = kernel.output;
  const DType dtype = output.dtype;
  if (!is_kind(dtype, kInexact)) return false;
  View a = kernel.a, b = kernel.b, bias = kernel.bias;
  fold_batch(a, b);
  const int64_t m = a.shape[a.rank() - 2], k = a.shape.back(), n = b.shape.back();
  const int64_t batch = output.size() / (m * n);
  if (std::max({batch, m, n, k}) > std::numeric_limits<int>::max()) return false;

  const Queue::Turn turn(queue_);
  Problem problem{int64_t(dtype), batch, m, n, k, 0, arrange(*this, a), arrange(*this, b)};
  problem.bias = bias.buffer && is_kind(dtype, kFloat);
  auto plan = blas().plan(problem);
  if (!plan->is_supported() && problem.bias) {
    problem.bias = false;
    plan = blas().plan(problem);
  }
  if (!plan->is_supported()) return false;

  if (problem.bias) bias = aligned_dense(*this, bias, {});
  allocate(output);
  call({&a, &b, &bias}, {&output}, plan->workspace_bytes(),
       [plan, a = a.data(), b = b.data(), bias = problem.bias ? bias.data() : nullptr,
        output = output.data()](cudaStream_t stream, void* workspace) {
         plan->run(a, b, bias, output, workspace, stream);
       });
  if (bias.buffer && !problem.bias) {
    bias.strides.insert(bias.strides.begin(), output.rank() - 1, 0);
    bias.shape = output.shape;
    ProgramWriter add;
    const int product = add.load(0, dtype);
    add.program.results = {add.apply(Op::Add, dtype, product, add.load(1, dtype))};
    run(Map{add.program, {output, bias}, {output}});
  }
  return true;
}

}  // namespace frazil::tensor::cuda
