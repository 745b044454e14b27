set(FRAZIL_BLAS wheel CACHE STRING
  "OpenBLAS: wheel (scipy-openblas32, bundled) or system (with 32-bit integers)")
set_property(CACHE FRAZIL_BLAS PROPERTY STRINGS wheel system)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(frazil_tensor_cpu STATIC ${sources})
target_link_libraries(frazil_tensor_cpu PUBLIC frazil_tensor_headers frazil::common)
target_include_directories(frazil_tensor_cpu PRIVATE ..)

# Values are moved as integers of their size, whatever their type. Without errno and traps the
# compiler may vectorise square roots and selections; no value changes.
set(options -fwrapv -fno-strict-aliasing -fno-math-errno -fno-trapping-math)
target_compile_options(frazil_tensor_cpu PRIVATE ${options} -ffp-contract=off)
# Hundreds of rarely used loops: the common ones are in simd/.
set_source_files_properties(loops.cpp PROPERTIES COMPILE_OPTIONS -O1)
# The time goes into the library that it calls, or into loops too short for vectors.
set_source_files_properties(lapack.cpp small_systems.cpp PROPERTIES COMPILE_OPTIONS -O1)
# Each loop or link holds one operation, so contraction stays inside elementary functions and products.
file(GLOB simd_sources CONFIGURE_DEPENDS simd/*.cpp)
frazil_add_simd_variants(frazil_tensor_cpu SHARE_BASELINE SOURCES ${simd_sources}
  OPTIONS ${options} -ffp-contract=fast -Wno-psabi)

if(FRAZIL_BLAS STREQUAL "wheel")
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c "import scipy_openblas32 as s; print(s.get_lib_dir())"
    OUTPUT_VARIABLE folder OUTPUT_STRIP_TRAILING_WHITESPACE RESULT_VARIABLE failed ERROR_QUIET)
  if(failed)
    message(FATAL_ERROR "${Python_EXECUTABLE} cannot import scipy_openblas32. Install "
      "scipy-openblas32, or pass -DFRAZIL_BLAS=system to use the system's OpenBLAS.")
  endif()
  find_library(FRAZIL_WHEEL_OPENBLAS scipy_openblas PATHS "${folder}" NO_DEFAULT_PATH NO_CACHE REQUIRED)
  target_link_libraries(frazil_tensor_cpu PUBLIC "${FRAZIL_WHEEL_OPENBLAS}")
  set_source_files_properties(blas.cpp lapack.cpp PROPERTIES COMPILE_DEFINITIONS FRAZIL_BLAS_BUNDLED)
  # Some releases keep a Fortran runtime beside the library.
  file(GLOB libraries "${folder}/*.so*")
  install(PROGRAMS ${libraries} DESTINATION frazil/tensor/_libs COMPONENT python)
  frazil_bundle_licences(scipy-openblas32)
elseif(FRAZIL_BLAS STREQUAL "system")
  find_library(FRAZIL_SYSTEM_OPENBLAS openblas REQUIRED)
  target_link_libraries(frazil_tensor_cpu PUBLIC "${FRAZIL_SYSTEM_OPENBLAS}")
else()
  message(FATAL_ERROR "FRAZIL_BLAS is '${FRAZIL_BLAS}'; set it to wheel or system.")
endif()
