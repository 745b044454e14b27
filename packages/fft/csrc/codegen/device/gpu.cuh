// All that the kernels use of the GPU. The tests bring their own, to run the kernels on a CPU.
#pragma once

#include "codegen/sweep.h"
#include "core/roots.h"

#ifdef __CUDACC_RTC__
namespace frazil::fft::codegen {

extern __shared__ __align__(16) char shared_memory[];

#if __CUDA_ARCH__ >= 800
#define FRAZIL_WIDE ".L2::256B"
#else
#define FRAZIL_WIDE ".L2::128B"
#endif

// threadIdx.x, read anew. A loop over tiles would otherwise keep in registers all that follows
// from it.
__forceinline__ unsigned fresh_thread_index() {
  unsigned index;
  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(index));
  return index;
}

// As assembly, a thread's loads all stay where they are written: ahead of its arithmetic.
#define FRAZIL_LOAD(how)                                                                          \
  if constexpr (sizeof(T) == 4) {                                                                 \
    asm volatile("ld.global" how ".v2.f32 {%0, %1}, [%2];" : "=f"(v.re), "=f"(v.im) : "l"(cell)); \
  } else {                                                                                        \
    asm volatile("ld.global" how ".v2.f64 {%0, %1}, [%2];" : "=d"(v.re), "=d"(v.im) : "l"(cell)); \
  }

template <int kCaching, bool kWide, typename T>
__forceinline__ Complex<T> load(const Complex<T>* cell) {
  Complex<T> v;
  if constexpr (kCaching == kShared) {
    FRAZIL_LOAD(".cg")
  } else if constexpr (kCaching == kOnce) {
    FRAZIL_LOAD(".cs")
  } else if constexpr (kWide) {
    FRAZIL_LOAD(FRAZIL_WIDE)
  } else {
    FRAZIL_LOAD("")
  }
  return v;
}

template <typename T>
__forceinline__ Complex<T> load_root(const Complex<T>* cell) {
  Complex<T> v;
  FRAZIL_LOAD(".nc")
  return v;
}

template <int kCaching, typename T>
__forceinline__ T load_real(const T* cell) {
  return kCaching == kShared ? __ldcg(cell) : *cell;
}

template <int kCaching, typename T>
__forceinline__ void store(Complex<T>* cell, Complex<T> v) {
  if constexpr (kCaching != kOnce) {
    *cell = v;
  } else if constexpr (sizeof(T) == 4) {
    asm volatile("st.global.cs.v2.f32 [%0], {%1, %2};" ::"l"(cell), "f"(v.re), "f"(v.im));
  } else {
    asm volatile("st.global.cs.v2.f64 [%0], {%1, %2};" ::"l"(cell), "d"(v.re), "d"(v.im));
  }
}

__forceinline__ unsigned take_ticket(unsigned* counter) { return atomicAdd(counter, 1); }

// Counts one more, after all that this block wrote before its last barrier.
__forceinline__ void signal(unsigned* counter) {
  asm volatile("red.release.gpu.global.add.u32 [%0], 1;" ::"l"(counter) : "memory");
}

__forceinline__ void wait_for(const unsigned* counter, unsigned count) {
  for (unsigned seen = 0; seen < count;) {
    asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(seen) : "l"(counter) : "memory");
  }
}

__forceinline__ float reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
__forceinline__ double reciprocal(double x) { return __drcp_rn(x); }

}  // namespace frazil::fft::codegen
#endif
