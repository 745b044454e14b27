set(CMAKE_FIND_USE_CMAKE_SYSTEM_PATH OFF)
# nixpkgs' linker wrapper records where each library came from.
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)
