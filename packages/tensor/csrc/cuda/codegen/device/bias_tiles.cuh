// Marks what each 64 x 64 tile of an attention's bias holds: bit 0 if anything but -inf, and bit 1
// if anything but zero. A block looks at one tile. Operands: the bias, and the marks.
//
// Settings: Bias; and Tiles, the loop over tiles.

struct Arguments {
  Operands operands;
  Tiles tiles;
  i64 rows, columns, row_stride, tiles_down, tiles_across;
};

extern "C" __global__ void __launch_bounds__(kThreads)
    bias_tiles(const __grid_constant__ Arguments p) {
  const Offsets at = p.tiles.find(I(blockIdx.x));
  const int across = p.tiles_across, column = threadIdx.x % 64;
  const int rows = p.rows - blockIdx.x / across % int(p.tiles_down) * 64;
  const bool inside = blockIdx.x % across * 64 + column < p.columns;
  await_earlier_kernels();
  bool shows = false, adds = false;
#pragma unroll
  for (int step = 0; step < 64; step += kThreads / 64) {
    const int row = step + threadIdx.x / 64;
    if (!inside || row >= rows) continue;
    const float x = widen(p.operands.pointer<Bias>(0, at)[row * I(p.row_stride) + column]);
    shows |= x != least<float>(), adds |= x != 0;
  }
  const int mark = (__syncthreads_or(shows) != 0) | (__syncthreads_or(adds) != 0) << 1;
  if (threadIdx.x == 0) *p.operands.pointer<unsigned char>(1, at) = mark;
}
