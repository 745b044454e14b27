cmake_minimum_required(VERSION 3.25)
project(frazil_chacha LANGUAGES CXX)
include(common/cmake/Frazil.cmake)

option(FRAZIL_HIP "Build frazil.chacha's GPU kernels for AMD cards, with HIP" OFF)

# The samplers give the same values everywhere only if no compiler fuses a multiply and an add.
set(exact_floats -ffp-contract=off -fno-math-errno)

add_library(chacha_core STATIC csrc/core/job.cpp csrc/cpu/cipher.cpp csrc/cpu/run.cpp)
target_include_directories(chacha_core PUBLIC csrc)
target_link_libraries(chacha_core PUBLIC frazil::common)
target_compile_options(chacha_core PUBLIC
  "$<$<COMPILE_LANGUAGE:CXX,HIP>:${exact_floats}>" $<$<COMPILE_LANGUAGE:CUDA>:--fmad=false>)
# The state fills AVX2's 16 registers; scheduling for register pressure spills less of it, and
# interleaves the samplers' polynomials.
# GCC vectorises a choice between floats only if it may compute both.
frazil_add_simd_variants(chacha_core SOURCES csrc/cpu/kernel.cpp csrc/cpu/noise_kernel.cpp
  OPTIONS ${exact_floats} -fno-trapping-math
  "$<$<CXX_COMPILER_ID:GNU>:-fschedule-insns$<SEMICOLON>-fsched-pressure>")
# Two states fill AVX-512's 32 exactly, and there the same scheduling causes spills.
set(is_avx512 $<STREQUAL:$<TARGET_PROPERTY:NAME>,chacha_core_avx512>)
set_source_files_properties(csrc/cpu/kernel.cpp PROPERTIES
  COMPILE_OPTIONS $<$<AND:$<CXX_COMPILER_ID:GNU>,${is_avx512}>:-fno-schedule-insns>)

if(FRAZIL_HIP AND FRAZIL_WITH_CUDA)
  message(FATAL_ERROR "FRAZIL_HIP and FRAZIL_CUDA are both on; a build serves one kind of GPU.")
elseif(FRAZIL_HIP)
  set(CMAKE_HIP_STANDARD 17)
  enable_language(HIP)
  set_source_files_properties(csrc/cuda/run.cu PROPERTIES LANGUAGE HIP)
  set_target_properties(chacha_core PROPERTIES
    HIP_STANDARD 17 HIP_ARCHITECTURES "${CMAKE_HIP_ARCHITECTURES}")
endif()
if(FRAZIL_HIP OR FRAZIL_WITH_CUDA)
  target_sources(chacha_core PRIVATE csrc/cuda/run.cu)
else()
  target_sources(chacha_core PRIVATE csrc/cuda/no_cuda.cpp)
endif()

if(FRAZIL_BUILD_MODULE)
  add_library(chacha_xla STATIC csrc/xla/decode.cpp csrc/xla/handlers.cpp)
  target_link_libraries(chacha_xla PUBLIC chacha_core)
  # Small draws spend much of their time decoding arguments. -O3 would only slow the build.
  target_compile_options(chacha_xla PRIVATE $<$<CONFIG:Release>:-O2>)
  frazil_use_xla(chacha_xla)
  frazil_add_module(chacha SOURCES csrc/bindings/module.cpp LIBRARIES chacha_xla)
endif()

frazil_add_tests(chacha LIBRARIES chacha_core
  SOURCES tests/cpp/cpu_jobs.cpp tests/cpp/cpu_samplers.cpp tests/cpp/cpu_stream.cpp)
frazil_add_sample(chacha SOURCES samples/keystream.cpp LIBRARIES chacha_core)

# For tests/cross.sh.
add_executable(chacha_digests EXCLUDE_FROM_ALL tests/cpp/digests.cpp)
target_link_libraries(chacha_digests PRIVATE chacha_core)
