cmake_minimum_required(VERSION 3.25)
project(frazil_tensor LANGUAGES CXX)
include(common/cmake/Frazil.cmake)

add_library(frazil_tensor_headers INTERFACE)
target_include_directories(frazil_tensor_headers INTERFACE csrc)
target_link_libraries(frazil_tensor_headers INTERFACE frazil::common)
# A new dtype must not slip through a switch that lacks its case.
target_compile_options(frazil_tensor_headers INTERFACE -Werror=switch)

# In order: the contract with the back ends, the back ends, and all that drives them.
file(GLOB kernel_sources CONFIGURE_DEPENDS csrc/kernel/*.cpp)
add_library(frazil_tensor_kernel STATIC ${kernel_sources})
target_link_libraries(frazil_tensor_kernel PUBLIC frazil_tensor_headers)

add_subdirectory(csrc/cpu)
add_subdirectory(csrc/cuda)
target_link_libraries(frazil_tensor_cpu PUBLIC frazil_tensor_kernel)
target_link_libraries(frazil_tensor_cuda PUBLIC frazil_tensor_kernel)

file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS
  csrc/graph/*.cpp csrc/ops/*.cpp csrc/transforms/*.cpp csrc/compiler/*.cpp csrc/exec/*.cpp)
add_library(frazil_tensor_core STATIC ${core_sources})
target_link_libraries(frazil_tensor_core PUBLIC frazil_tensor_cpu frazil_tensor_cuda)
# Most of this code runs once for each plan, and -O3 would double its build.
target_compile_options(frazil_tensor_core PRIVATE -O1)
# These run at every eager call.
file(GLOB hot_sources CONFIGURE_DEPENDS csrc/graph/*.cpp csrc/exec/*.cpp)
set_source_files_properties(${hot_sources} PROPERTIES COMPILE_OPTIONS -O2)
# Here it goes into LAPACK and NVIDIA's libraries.
file(GLOB linalg_sources CONFIGURE_DEPENDS csrc/ops/linalg/*.cpp)
set_source_files_properties(${linalg_sources} PROPERTIES COMPILE_OPTIONS -Og)

file(GLOB binding_sources CONFIGURE_DEPENDS csrc/bindings/*.cpp)
frazil_add_module(tensor SOURCES ${binding_sources} LIBRARIES frazil_tensor_core)
if(TARGET tensor_native)
  set_property(TARGET tensor_native APPEND PROPERTY INSTALL_RPATH "$ORIGIN/_libs")
  if(CMAKE_SYSTEM_NAME STREQUAL "Linux" AND CMAKE_SIZEOF_VOID_P EQUAL 8)
    set_source_files_properties(csrc/bindings/small_blocks.cpp
      PROPERTIES COMPILE_DEFINITIONS FRAZIL_WRAPS_NEW)
    target_link_options(tensor_native PRIVATE "LINKER:--wrap=_Znwm,--wrap=_ZdlPvm")
  endif()
endif()

file(GLOB test_sources CONFIGURE_DEPENDS tests/cpp/*.cpp)
frazil_add_tests(tensor SOURCES ${test_sources} LIBRARIES frazil_tensor_core)
frazil_add_sample(tensor SOURCES samples/regression.cpp LIBRARIES frazil_tensor_core)
