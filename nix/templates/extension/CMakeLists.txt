cmake_minimum_required(VERSION 3.25)
project(softplus LANGUAGES CXX)
find_package(Frazil CONFIG REQUIRED)

add_library(softplus_kernels STATIC csrc/cpu.cpp)
target_include_directories(softplus_kernels PUBLIC csrc PRIVATE src/softplus)
target_link_libraries(softplus_kernels PUBLIC frazil::common)
if(FRAZIL_WITH_CUDA)
  target_sources(softplus_kernels PRIVATE csrc/cuda.cu)
else()
  target_sources(softplus_kernels PRIVATE csrc/no_cuda.cpp)
endif()

add_library(softplus_xla STATIC csrc/xla.cpp)
target_link_libraries(softplus_xla PUBLIC softplus_kernels)
# It only decodes arguments, and XLA's templates are slow to optimise.
target_compile_options(softplus_xla PRIVATE -O1)
frazil_use_xla(softplus_xla)

frazil_add_module(softplus SOURCES csrc/module.cpp LIBRARIES softplus_xla)
frazil_add_tests(softplus SOURCES tests/cpu.cpp LIBRARIES softplus_kernels)
