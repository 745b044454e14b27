cmake_minimum_required(VERSION 3.25)
project(frazil_fft LANGUAGES CXX)
include(common/cmake/Frazil.cmake)

add_library(fft_core STATIC csrc/core/dense.cpp csrc/core/layout.cpp csrc/core/pass.cpp)
target_include_directories(fft_core PUBLIC csrc)
target_link_libraries(fft_core PUBLIC frazil::common)

add_library(fft_gpu STATIC)
target_link_libraries(fft_gpu PUBLIC fft_core)
frazil_use_xla(fft_gpu)
if(FRAZIL_WITH_CUDA)
  target_sources(fft_gpu PRIVATE csrc/cuda/cufft.cpp csrc/cuda/handlers.cpp csrc/cuda/hermitian.cu
    csrc/cuda/single.cu csrc/cuda/double.cu)
  frazil_use_cuda(fft_gpu cufft)
  set(gpu_tests tests/cpp/kernels.cpp)
else()
  target_sources(fft_gpu PRIVATE csrc/cuda/no_cuda.cpp)
  set(gpu_tests "")
endif()

frazil_add_module(fft SOURCES csrc/bindings/module.cpp LIBRARIES fft_gpu)
frazil_add_tests(fft SOURCES tests/cpp/core.cpp ${gpu_tests} LIBRARIES fft_gpu)
frazil_add_sample(fft SOURCES samples/process_grids.cpp LIBRARIES fft_core)
