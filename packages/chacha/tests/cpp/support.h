#pragma once

#include <catch2/catch_test_macros.hpp>
#include <vector>

#include "cpu/run.h"
#include "frazil/simd.h"

namespace frazil::chacha {

// The key is the bytes 0 to 31.
inline Job make_job(Kind kind, Type type, u64 count) {
  Job job;
  job.kind = kind, job.type = type, job.count = count;
  for (u32 i = 0; i < 8; ++i) job.words[i] = 0x03020100 + 0x04040404 * i;
  return job;
}

inline Param real(double value) {
  return {Type::float64, Extent::shared, nullptr, bit_cast<u64>(value)};
}

// Runs the job, and checks that it wrote nothing past its end.
template <class T>
std::vector<T> draw(Job job) {
  std::vector<T> values(job.rows * job.count + 1, T{77});
  job.out = values.data();
  cpu::run(job);
  REQUIRE(values.back() == T{77});
  values.pop_back();
  return values;
}

template <class F>
void on_every_level(F f) {
  for (Simd level : available_simd()) {
    INFO(simd_name(level));
    set_simd(simd_name(level));
    f();
  }
}

}  // namespace frazil::chacha
