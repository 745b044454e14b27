// The Python bindings.
#include <nanobind/ndarray.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>

#include <stdexcept>

#include "frazil/bindings.h"
#include "softplus.h"

namespace nb = nanobind;
using namespace nb::literals;

template <class T>
using OnHost = nb::ndarray<T, nb::c_contig, nb::device::cpu>;

NB_MODULE(_native, m) {
  frazil::bind_common(m);
  m.def("xla_handlers", &softplus::xla_handlers);
  m.def(
      "on_cpu",
      [](OnHost<const float> x, OnHost<float> y) {
        if (x.size() != y.size()) throw std::invalid_argument("softplus: the sizes differ");
        softplus::on_cpu(x.data(), y.data(), x.size());
      },
      "x"_a, "y"_a.noconvert());
  // By address, since DLPack would have the arrays' library synchronise streams.
  m.def("on_gpu", [](uintptr_t x, uintptr_t y, int64_t n, uintptr_t stream) {
    softplus::on_gpu(reinterpret_cast<const float*>(x), reinterpret_cast<float*>(y), n,
                     reinterpret_cast<void*>(stream));
  });
}
