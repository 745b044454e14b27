# Python, nanobind, XLA's FFI headers, and the native module itself.
if(FRAZIL_BUILD_MODULE)
  find_package(Python 3.11 REQUIRED
    COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
else()
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter)
endif()

# What a line of Python prints.
function(frazil_python out code)
  execute_process(COMMAND "${Python_EXECUTABLE}" -c "${code}"
    OUTPUT_VARIABLE output OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  set(${out} "${output}" PARENT_SCOPE)
endfunction()

if(FRAZIL_BUILD_MODULE)
  # Under Nix nanobind is on PYTHONPATH, where CMake does not look.
  frazil_python(nanobind_ROOT "import nanobind; print(nanobind.cmake_dir())")
  find_package(nanobind CONFIG REQUIRED)
endif()

# frazil_use_xla(<target>) adds jaxlib's FFI headers. A handler built with headers newer than the
# running jaxlib stops JAX's whole CPU back end, so wheels are built against the oldest supported.
function(frazil_use_xla target)
  if(NOT FRAZIL_JAXLIB_DIR)
    frazil_python(FRAZIL_JAXLIB_DIR
      "import importlib.util as u; print(u.find_spec('jaxlib').submodule_search_locations[0])")
  endif()
  file(STRINGS "${FRAZIL_JAXLIB_DIR}/version.py" line REGEX "^_version = ")
  string(REGEX MATCH "[0-9.]+" version "${line}")
  set_property(DIRECTORY "${PROJECT_SOURCE_DIR}" PROPERTY FRAZIL_JAXLIB_VERSION "${version}")
  target_include_directories(${target} SYSTEM PUBLIC "${FRAZIL_JAXLIB_DIR}/include")
  frazil_bundle_notice(xla-ffi "${FRAZIL_JAXLIB_DIR}/include/xla/ffi/api/ffi.h")
endfunction()

# frazil_add_module(<package> SOURCES ... LIBRARIES ...) makes frazil/<package>/_native, as the
# target <package>_native. Call it after frazil_use_xla and frazil_use_cuda: it records them.
function(frazil_add_module package)
  if(NOT FRAZIL_BUILD_MODULE)
    return()
  endif()
  cmake_parse_arguments(ARG "" "" "SOURCES;LIBRARIES" ${ARGN})
  set(target ${package}_native)
  nanobind_add_module(${target} STABLE_ABI NB_STATIC NOMINSIZE NB_SUPPRESS_WARNINGS
    ${ARG_SOURCES} "${FRAZIL_COMMON_DIR}/src/bindings.cpp")
  target_link_libraries(${target} PRIVATE ${ARG_LIBRARIES} frazil::common)
  # Each module has its own static cudart, which must not bind to another's.
  target_link_options(${target} PRIVATE "LINKER:--exclude-libs,ALL")
  if(FRAZIL_STATIC_LIBSTDCXX)
    target_link_options(${target} PRIVATE -static-libstdc++)
    # Modules of one nanobind domain translate each other's exceptions, which takes one runtime.
    target_compile_definitions(${target} PRIVATE NB_DOMAIN=frazil_${package})
  endif()
  set_target_properties(${target} PROPERTIES OUTPUT_NAME _native)
  if(FRAZIL_OUTSIDE_NAMESPACE)
    install(TARGETS ${target} DESTINATION ${package} COMPONENT python)
    # The loader, which our own packages link to from their sources.
    install(DIRECTORY "${FRAZIL_COMMON_DIR}/python/" DESTINATION ${package}/_common COMPONENT python
      PATTERN __pycache__ EXCLUDE)
  else()
    install(TARGETS ${target} DESTINATION frazil/${package} COMPONENT python)
  endif()
  frazil_bundle_licences(nanobind)
  frazil_bundle_notice(robin-map "${NB_DIR}/ext/robin_map/include/tsl/robin_map.h")

  get_directory_property(jaxlib FRAZIL_JAXLIB_VERSION)
  get_directory_property(cudnn FRAZIL_CUDNN_VERSION)
  get_directory_property(components FRAZIL_COMPONENTS)
  list(REMOVE_DUPLICATES components)
  list(TRANSFORM components REPLACE ".+" "\"\\0\"")
  list(JOIN components ", " components)
  set(architectures ${CMAKE_CUDA_ARCHITECTURES})
  if(architectures STREQUAL "native")
    set(architectures ${CMAKE_CUDA_ARCHITECTURES_NATIVE})
  endif()
  list(TRANSFORM architectures REPLACE ".+" "\"\\0\"")
  list(JOIN architectures ", " architectures)
  set(generated "${CMAKE_CURRENT_BINARY_DIR}/generated/${package}")
  configure_file("${FRAZIL_COMMON_DIR}/src/build_info.h.in" "${generated}/build_info.h" @ONLY)
  target_include_directories(${target} PRIVATE "${generated}")
endfunction()
