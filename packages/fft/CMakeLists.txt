cmake_minimum_required(VERSION 3.25)
project(frazil_fft LANGUAGES CXX)
include(common/cmake/Frazil.cmake)

add_library(fft_core STATIC csrc/core/dense.cpp csrc/core/layout.cpp csrc/core/pass.cpp)
target_include_directories(fft_core PUBLIC csrc)
target_link_libraries(fft_core PUBLIC frazil::common)

# Plans the CUDA kernels and writes their source for NVRTC. It makes no CUDA call, so every build
# tests it.
add_library(fft_codegen STATIC csrc/codegen/program.cpp csrc/codegen/route.cpp
  csrc/codegen/source.cpp csrc/codegen/tiling.cpp csrc/codegen/transform.cpp)
target_link_libraries(fft_codegen PUBLIC fft_core)
set(text "")
foreach(file core/roots.h codegen/sweep.h codegen/device/gpu.cuh codegen/device/butterfly.cuh
    codegen/device/line.cuh codegen/device/tile.cuh codegen/device/forms.cuh
    codegen/device/kernels.cuh)
  file(READ "csrc/${file}" content)
  string(REGEX REPLACE "#(include|pragma once)[^\n]*" "" content "${content}")
  string(APPEND text "${content}")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "csrc/${file}")
endforeach()
file(CONFIGURE OUTPUT device_text.inc CONTENT "constexpr char kDeviceText[] = R\"cuh(@text@)cuh\";"
  @ONLY)
target_include_directories(fft_codegen PRIVATE "${CMAKE_CURRENT_BINARY_DIR}")

add_library(fft_kernels STATIC csrc/cpu/work.cpp)
target_link_libraries(fft_kernels PUBLIC fft_codegen)
target_include_directories(fft_kernels PRIVATE csrc)
frazil_add_simd_variants(fft_kernels SOURCES csrc/cpu/lines.cpp SHARE_BASELINE
  OPTIONS -ffp-contract=fast)
if(FRAZIL_WITH_CUDA)
  target_sources(fft_kernels PRIVATE csrc/cuda/cufft.cpp csrc/cuda/hermitian.cu
    csrc/cuda/kernels.cpp)
  frazil_use_cuda(fft_kernels cufft nvrtc)
  set(gpu_handlers csrc/xla/cuda.cpp)
  set(gpu_tests tests/cpp/cuda.cpp)
else()
  set(gpu_handlers csrc/xla/no_cuda.cpp)
  set(gpu_tests "")
endif()

if(FRAZIL_BUILD_MODULE)
  add_library(fft_xla STATIC csrc/xla/cpu.cpp ${gpu_handlers})
  target_link_libraries(fft_xla PUBLIC fft_kernels)
  # It only decodes arguments, and XLA's templates are slow to optimise.
  target_compile_options(fft_xla PRIVATE $<$<CONFIG:Release>:-O1>)
  frazil_use_xla(fft_xla)
  frazil_add_module(fft SOURCES csrc/bindings/kernels.cpp csrc/bindings/module.cpp
    LIBRARIES fft_xla)
endif()

frazil_add_tests(fft SOURCES tests/cpp/core.cpp tests/cpp/cpu.cpp ${gpu_tests} LIBRARIES fft_kernels)
frazil_add_sample(fft SOURCES samples/process_grids.cpp LIBRARIES fft_core)

set(CUDECOMP_ROOT "$ENV{CUDECOMP_ROOT}" CACHE PATH "An installed cuDecomp 0.7, for backend='cudecomp'")
if(CUDECOMP_ROOT AND FRAZIL_BUILD_MODULE)
  if(NOT FRAZIL_WITH_CUDA)
    message(FATAL_ERROR "CUDECOMP_ROOT is set, but FRAZIL_CUDA is off. Set both or neither.")
  endif()
  set(MPI_CXX_SKIP_MPICXX ON)
  find_package(MPI REQUIRED COMPONENTS CXX)
  find_path(CUDECOMP_INCLUDE_DIR cudecomp.h HINTS "${CUDECOMP_ROOT}/include" REQUIRED)
  find_library(CUDECOMP_LIBRARY cudecomp HINTS "${CUDECOMP_ROOT}" PATH_SUFFIXES lib lib64 REQUIRED)
  nanobind_add_module(fft_cudecomp STABLE_ABI NB_STATIC NB_SUPPRESS_WARNINGS
    csrc/bindings/cudecomp.cpp csrc/cudecomp/session.cpp)
  target_include_directories(fft_cudecomp SYSTEM PRIVATE "${CUDECOMP_INCLUDE_DIR}")
  target_link_libraries(fft_cudecomp PRIVATE fft_core "${CUDECOMP_LIBRARY}" MPI::MPI_CXX)
  target_link_options(fft_cudecomp PRIVATE "LINKER:--exclude-libs,ALL")
  frazil_use_xla(fft_cudecomp)
  set_target_properties(fft_cudecomp PROPERTIES
    OUTPUT_NAME _libcudecomp INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS fft_cudecomp DESTINATION frazil/fft COMPONENT python)
endif()
