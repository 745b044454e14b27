# frazil_add_simd_variants(<target> SOURCES ... [OPTIONS ...] [SHARE_BASELINE])
#
# Compiles SOURCES once per instruction set into <target>. In each copy FRAZIL_SIMD is the
# namespace to define kernels in, and FRAZIL_SIMD_BYTES the vector width. The generic copy has
# width 4 (scalar), or 16 with SHARE_BASELINE, which lets it serve SSE2 and NEON as well.
#
# The linker keeps one copy of an inline function or template for the whole module, and it might
# be the AVX-512 one. Give whatever these sources define internal linkage or the variant's namespace.
function(frazil_add_simd_variants target)
  cmake_parse_arguments(ARG "SHARE_BASELINE" "" "SOURCES;OPTIONS" ${ARGN})
  set(variants generic)
  set(baseline generic)
  set(generic_bytes 4)
  if(ARG_SHARE_BASELINE)
    set(generic_bytes 16)
  elseif(NOT FRAZIL_GENERIC_ONLY)
    list(APPEND variants baseline)
    set(baseline baseline)
  endif()
  if(NOT FRAZIL_GENERIC_ONLY AND CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    list(APPEND variants avx2 avx512)
  endif()
  set(baseline_bytes 16)
  set(avx2_bytes 32)
  set(avx2_flags -mavx2 -mfma)
  set(avx512_bytes 64)
  set(avx512_flags ${avx2_flags} -mavx512f -mavx512vl -mavx512bw -mavx512dq -mprefer-vector-width=512)

  target_compile_definitions(${target} PUBLIC FRAZIL_SIMD_BASELINE=${baseline})
  foreach(variant IN LISTS variants)
    set(copy ${target}_${variant})
    add_library(${copy} OBJECT ${ARG_SOURCES})
    target_link_libraries(${copy} PRIVATE frazil::common)
    target_include_directories(${copy} PRIVATE $<TARGET_PROPERTY:${target},INCLUDE_DIRECTORIES>)
    target_compile_definitions(${copy} PRIVATE
      FRAZIL_SIMD=${variant} FRAZIL_SIMD_BYTES=${${variant}_bytes})
    target_compile_options(${copy} PRIVATE ${${variant}_flags} ${ARG_OPTIONS})
    target_sources(${target} PRIVATE $<TARGET_OBJECTS:${copy}>)
  endforeach()
endfunction()
