# The CUDA back end. It is all host code: kernels are compiled by NVRTC when they are first used.

# These make no CUDA call, so every build tests them.
add_library(frazil_tensor_cuda STATIC
  capabilities.cpp libraries/epilogue.cpp libraries/errata.cpp
  libraries/few_channels.cpp replay/arena.cpp runtime/block_pool.cpp)
target_link_libraries(frazil_tensor_cuda PUBLIC frazil_tensor_headers frazil::common)

if(NOT FRAZIL_WITH_CUDA)
  target_sources(frazil_tensor_cuda PRIVATE no_cuda.cpp)
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" */*.cpp)
target_sources(frazil_tensor_cuda PRIVATE ${sources})
frazil_use_cuda(frazil_tensor_cuda cudart cublasLt nvrtc cudnn cudnn_frontend nccl cublas cufft cusolver)
# Graph building is not where the time goes, and optimising it fully takes minutes.
set_source_files_properties(libraries/dnn_graph.cpp PROPERTIES COMPILE_OPTIONS -O1)
set_source_files_properties(libraries/cufft.cpp libraries/cusolver.cpp libraries/solver_session.cpp
  PROPERTIES COMPILE_OPTIONS -Og)

set(text "")
file(GLOB device_files CONFIGURE_DEPENDS codegen/device/*.cuh)
foreach(file IN LISTS device_files)
  cmake_path(GET file STEM name)
  file(READ "${file}" content)
  string(APPEND text "constexpr char text_of_${name}[] = R\"cuh(${content})cuh\";\n")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${file}")
endforeach()
file(CONFIGURE OUTPUT device_text.inc CONTENT "@text@" @ONLY)
target_include_directories(frazil_tensor_cuda PRIVATE "${CMAKE_CURRENT_BINARY_DIR}")
