cmake_minimum_required(VERSION 3.25)
project(frazil_fft LANGUAGES CXX)
include(common/cmake/Frazil.cmake)

add_library(fft_core STATIC csrc/core/dense.cpp csrc/core/layout.cpp csrc/core/pass.cpp)
target_include_directories(fft_core PUBLIC csrc)
target_link_libraries(fft_core PUBLIC frazil::common)

add_library(fft_kernels STATIC csrc/cpu/work.cpp csrc/xla/cpu.cpp)
target_link_libraries(fft_kernels PUBLIC fft_core)
target_include_directories(fft_kernels PRIVATE csrc)
frazil_add_simd_variants(fft_kernels SOURCES csrc/cpu/lines.cpp SHARE_BASELINE
  OPTIONS -ffp-contract=fast)
frazil_use_xla(fft_kernels)
if(FRAZIL_WITH_CUDA)
  target_sources(fft_kernels PRIVATE csrc/cuda/cufft.cpp csrc/xla/cuda.cpp csrc/cuda/hermitian.cu
    csrc/cuda/single.cu csrc/cuda/double.cu)
  frazil_use_cuda(fft_kernels cufft)
  set(gpu_tests tests/cpp/cuda.cpp)
else()
  target_sources(fft_kernels PRIVATE csrc/xla/no_cuda.cpp)
  set(gpu_tests "")
endif()

frazil_add_module(fft SOURCES csrc/bindings/module.cpp LIBRARIES fft_kernels)
frazil_add_tests(fft SOURCES tests/cpp/core.cpp tests/cpp/cpu.cpp ${gpu_tests} LIBRARIES fft_kernels)
frazil_add_sample(fft SOURCES samples/process_grids.cpp LIBRARIES fft_core)
