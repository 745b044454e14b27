# Included by each package after project(), and once before them by the all-in-one build.
if(TARGET frazil_common)
  return()
endif()

option(FRAZIL_BUILD_MODULE "Build the Python module" ON)
option(FRAZIL_BUILD_TESTS "Build the Catch2 tests (install component: tests)" OFF)
option(FRAZIL_BUILD_SAMPLES "Build the C++ samples (install component: samples)" OFF)
option(FRAZIL_GENERIC_ONLY "Build only the portable CPU kernels" OFF)
option(FRAZIL_THREADS "Spread CPU kernels over threads" ON)
option(FRAZIL_STATIC_LIBSTDCXX "Link the C++ library into the module, for older systems" OFF)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

cmake_path(GET CMAKE_CURRENT_LIST_DIR PARENT_PATH FRAZIL_COMMON_DIR)
include("${CMAKE_CURRENT_LIST_DIR}/Manifest.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/Python.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/Licences.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/Simd.cmake")

find_package(Threads REQUIRED)
add_library(frazil_common STATIC
  "${FRAZIL_COMMON_DIR}/src/disk_cache.cpp" "${FRAZIL_COMMON_DIR}/src/simd.cpp")
add_library(frazil::common ALIAS frazil_common)
target_include_directories(frazil_common PUBLIC "${FRAZIL_COMMON_DIR}/include")
target_link_libraries(frazil_common PUBLIC Threads::Threads)
target_compile_definitions(frazil_common PUBLIC
  $<$<BOOL:${FRAZIL_GENERIC_ONLY}>:FRAZIL_GENERIC_ONLY> FRAZIL_THREADS=$<BOOL:${FRAZIL_THREADS}>)
frazil_manifest_list(host_flags flags host)
target_compile_options(frazil_common PUBLIC "$<$<COMPILE_LANGUAGE:CXX>:${host_flags}>")

include("${CMAKE_CURRENT_LIST_DIR}/Cuda.cmake")

if(FRAZIL_BUILD_TESTS)
  find_package(Catch2 3 REQUIRED)
  enable_testing()
endif()

function(_frazil_add_program target name component)
  cmake_parse_arguments(ARG "" "" "SOURCES;LIBRARIES" ${ARGN})
  if(NOT FRAZIL_OUTSIDE_NAMESPACE)
    string(PREPEND name frazil-)
  endif()
  add_executable(${target} ${ARG_SOURCES})
  target_link_libraries(${target} PRIVATE frazil::common ${ARG_LIBRARIES})
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name})
  install(TARGETS ${target} DESTINATION bin COMPONENT ${component})
endfunction()

# frazil_add_tests(<package> SOURCES ... LIBRARIES ...) makes bin/frazil-<package>-tests.
function(frazil_add_tests package)
  if(FRAZIL_BUILD_TESTS)
    _frazil_add_program(${package}_tests ${package}-tests tests ${ARGN})
    target_link_libraries(${package}_tests PRIVATE Catch2::Catch2WithMain)
    add_test(NAME ${package} COMMAND ${package}_tests)
  endif()
endfunction()

# frazil_add_sample(<package> SOURCES ... LIBRARIES ...) makes bin/frazil-<package>-sample.
function(frazil_add_sample package)
  if(FRAZIL_BUILD_SAMPLES)
    _frazil_add_program(${package}_sample ${package}-sample samples ${ARGN})
    add_test(NAME ${package}-sample COMMAND ${package}_sample)
  endif()
endfunction()
