// Reads each call's geometry off its buffers, so that a kernel cannot be told more than is there.
#pragma once

#include <algorithm>
#include <optional>

#include "core/pass.h"
#include "xla/guard.h"

namespace frazil::fft {

inline bool is_complex(const ffi::AnyBuffer& buffer) {
  return buffer.element_type() == ffi::C64 || buffer.element_type() == ffi::C128;
}

inline Precision precision_of(const ffi::AnyBuffer& buffer) {
  const ffi::DataType type = buffer.element_type();
  require(is_complex(buffer) || type == ffi::F32 || type == ffi::F64, "floating-point buffers");
  return type == ffi::C64 || type == ffi::F32 ? Precision::kSingle : Precision::kDouble;
}

inline Kind kind_of(const ffi::AnyBuffer& in, const ffi::AnyBuffer& out) {
  const bool from = is_complex(in), to = is_complex(out);
  require((from || to) && precision_of(in) == precision_of(out),
          "buffers of one precision, at least one of them complex");
  return from && to ? Kind::kComplex : to ? Kind::kRealToHalf : Kind::kHalfToReal;
}

// The attributes of frazil_fft_pass. The last two describe its multiplier, if it has one.
struct PassAttributes {
  int64_t length, sign;
  double scale, edge;
  int64_t pitch;
  bool reciprocal;
};

struct PassCall {
  Pass pass;
  std::optional<Multiplier> values;

  // Both buffers are (parts, outer, block, inner).
  PassCall(const ffi::AnyBuffer& in, ffi::RemainingArgs rest, const ffi::AnyBuffer& out,
           const PassAttributes& given) {
    const auto from = in.dimensions(), to = out.dimensions();
    require(from.size() == 4 && to.size() == 4 && from[1] == to[1] && from[3] == to[3],
            "two buffers of rank 4 with the same outer and inner axes");
    pass = {kind_of(in, out), static_cast<int>(given.sign), from[1],        given.length,
            from[3],          {from[0], from[2]},           {to[0], to[2]}, given.scale,
            given.edge};
    if (rest.empty()) return;
    const auto buffer = rest.get<ffi::AnyBuffer>(0);
    require(buffer.has_value() && buffer->dimensions().size() == 4 &&
                precision_of(*buffer) == precision_of(in) &&
                !(given.reciprocal && is_complex(*buffer)),
            "a multiplier of rank 4 and of the field's precision, real for a reciprocal");
    const Symbol plain = is_complex(*buffer) ? Symbol::kComplex : Symbol::kReal;
    values = {
        given.reciprocal ? Symbol::kReciprocal : plain, buffer->untyped_data(), {}, given.pitch};
    std::copy_n(buffer->dimensions().begin(), 4, values->shape);
  }

  const Multiplier* multiplier() const { return values ? &*values : nullptr; }
};

}  // namespace frazil::fft

XLA_FFI_REGISTER_STRUCT_ATTR_DECODING(frazil::fft::PassAttributes, StructMember<int64_t>("length"),
                                      StructMember<int64_t>("sign"), StructMember<double>("scale"),
                                      StructMember<double>("edge"), StructMember<int64_t>("pitch"),
                                      StructMember<bool>("reciprocal"));
