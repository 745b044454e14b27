// The one source of the kernel. The C++ compiler and nvcc include it, and frazil.tensor gives it to
// NVRTC, so it includes nothing itself.

#ifdef __CUDACC__
__host__ __device__
#endif
    inline float softplus_of(float x) {
  return fmaxf(x, 0.0f) + log1pf(expf(-fabsf(x)));
}

#ifdef __CUDACC__
__global__ void softplus_kernel(const float* x, float* y, long long n) {
  const long long i = blockIdx.x * (long long)blockDim.x + threadIdx.x;
  if (i < n) y[i] = softplus_of(x[i]);
}
#endif
