# Reads the CUDA manifest.
set(manifest_file "${FRAZIL_COMMON_DIR}/python/cuda-manifest.json")
file(READ "${manifest_file}" FRAZIL_MANIFEST)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${manifest_file}")

# The value at the given keys, or a false value if there is none.
function(frazil_manifest_get out)
  string(JSON value ERROR_VARIABLE ignored GET "${FRAZIL_MANIFEST}" ${ARGN})
  set(${out} "${value}" PARENT_SCOPE)
endfunction()

# The items of the array, or the keys of the object, at the given keys.
function(frazil_manifest_list out)
  string(JSON count LENGTH "${FRAZIL_MANIFEST}" ${ARGN})
  string(JSON type TYPE "${FRAZIL_MANIFEST}" ${ARGN})
  set(items "")
  set(index 0)
  while(index LESS count)
    if(type STREQUAL "OBJECT")
      string(JSON item MEMBER "${FRAZIL_MANIFEST}" ${ARGN} ${index})
    else()
      string(JSON item GET "${FRAZIL_MANIFEST}" ${ARGN} ${index})
    endif()
    list(APPEND items "${item}")
    math(EXPR index "${index} + 1")
  endwhile()
  set(${out} "${items}" PARENT_SCOPE)
endfunction()
