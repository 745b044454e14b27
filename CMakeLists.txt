# The all-in-one wheel: every package in one build.
cmake_minimum_required(VERSION 3.25)
project(frazil LANGUAGES CXX)
include(packages/common/cmake/Frazil.cmake)

add_subdirectory(packages/chacha)
add_subdirectory(packages/fft)
add_subdirectory(packages/tensor)
