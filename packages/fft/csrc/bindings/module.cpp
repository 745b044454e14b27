#include <nanobind/nanobind.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings/kernels.h"
#include "core/layout.h"
#include "frazil/bindings.h"
#include "xla/handlers.h"

namespace nb = nanobind;
using namespace frazil::fft;
using namespace nb::literals;

NB_MODULE(_native, m) {
  frazil::bind_common(m);
  m.def("block_length", block_length, "length"_a, "parts"_a);
  m.def("pencil_block", pencil_block, "shape"_a, "processes"_a, "whole"_a);
  m.def("process_grids", process_grids, "rank"_a, "devices"_a);
  m.def(
      "exchanges",
      [](const Shape& shape, ProcessGrid processes) {
        std::vector<std::pair<int64_t, int64_t>> result;
        for (auto [peers, cells] : exchanges(shape, processes)) result.emplace_back(peers, cells);
        return result;
      },
      "shape"_a, "processes"_a);
  bind_kernels(m);
  m.def(
      "handlers",
      [] { return frazil::Platforms{{"cpu", cpu_handlers()}, {"CUDA", cuda_handlers()}}; },
      nb::sig("def handlers() -> dict[str, dict[str, typing.Any]]"));
}
