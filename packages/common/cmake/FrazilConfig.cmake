# find_package(Frazil), for an extension in another repository. Frazil_DIR is this folder.
# Its module is a top-level Python package, and its programs have its own name.
set(FRAZIL_OUTSIDE_NAMESPACE ON)
include("${CMAKE_CURRENT_LIST_DIR}/Frazil.cmake")
