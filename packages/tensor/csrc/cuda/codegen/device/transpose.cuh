// A copy between two memory orders. A block takes a square tile through shared memory, so that it
// both reads and writes along memory. Operands: the input and the output.
//
// Settings: Batch, the loop over the other axes; From and To, the types of the elements.

constexpr int kSide = 64, kSpacing = kThreads / kSide, kEach = kSide / kSpacing;

struct Arguments {
  Operands operands;
  Batch batch;
  // Rows are dense in the output, and columns in the input.
  i64 rows, columns, input_stride, output_stride;
};

extern "C" __global__ void __launch_bounds__(kThreads)
    transpose(const __grid_constant__ Arguments p) {
  __shared__ To tile[kSide][kSide + (sizeof(To) < 4 ? 4 / sizeof(To) : 1)];
  const unsigned down = (p.rows + kSide - 1) / kSide, across = (p.columns + kSide - 1) / kSide;
  const I row = I(blockIdx.x / across % down) * kSide, column = I(blockIdx.x % across) * kSide;
  const Offsets at = p.batch.find(blockIdx.x / across / down);
  const int rows = min(I(p.rows) - row, I(kSide)), columns = min(I(p.columns) - column, I(kSide));
  const int fast = threadIdx.x % kSide, slow = threadIdx.x / kSide;
  const I from = p.input_stride, to = p.output_stride;
  const From* input = p.operands.pointer<From>(0, at) + (column * from + row + min(fast, rows - 1));
  To* output = p.operands.pointer<To>(1, at) + (row * to + column + fast);
  await_earlier_kernels();

  From values[kEach];
#pragma unroll
  for (int i = 0; i < kEach; ++i) values[i] = input[min(slow + i * kSpacing, columns - 1) * from];
  issue_loads();
#pragma unroll
  for (int i = 0; i < kEach; ++i) tile[fast][slow + i * kSpacing] = convert<To>(values[i]);
  __syncthreads();
  if (fast >= columns) return;
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    const int y = slow + i * kSpacing;
    if (y < rows) output[y * to] = tile[y][fast];
  }
}
