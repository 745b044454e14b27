#include "cuda/launch.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <limits>
#include <numeric>

namespace frazil::tensor::cuda {
namespace {

// Leaves room in 32 bits for a thread to step past the end of a loop.
constexpr int64_t kMaxNarrowOffset = (int64_t{1} << 31) - (int64_t{1} << 26);
constexpr int kVectorBytes = 16;
constexpr size_t kSmallRank = 4;

bool is_unit(const Operand& operand, const Strides& strides) {
  return operand.vector_bytes != 0 && strides.back() == 1;
}

// Enough for the narrowest operand to fill a vector, unless the widest would then need over two.
int widest_step(const std::vector<Operand>& operands, const Loop& loop, int width) {
  int narrowest = kVectorBytes, widest = 1;
  for (size_t i = 0; i < operands.size(); ++i) {
    if (!is_unit(operands[i], loop.strides[i])) continue;
    narrowest = std::min(narrowest, operands[i].vector_bytes);
    widest = std::max(widest, operands[i].vector_bytes);
  }
  width = std::min({width, kVectorBytes / narrowest, 2 * kVectorBytes / widest});
  while (loop.shape.back() % width != 0) width /= 2;
  return width;
}

bool stays_aligned(const Strides& strides, int element_bytes, int alignment) {
  return std::all_of(strides.begin(), strides.end(),
                     [&](int64_t stride) { return stride * element_bytes % alignment == 0; });
}

template <class Real>
int64_t bits_of(Real value) {
  int64_t word = 0;
  std::memcpy(&word, &value, sizeof value);
  return word;
}

}  // namespace

Operand::Operand(const View& view, Role role)
    : buffer(view.buffer.get()),
      role(role),
      address(buffer ? address_of(view) : view.offset),
      vector_bytes(buffer ? size_of(view.dtype) : 0),
      strides(view.strides),
      reach(0) {
  for (int i = 0; i < view.rank(); ++i) reach += (view.shape[i] - 1) * std::abs(view.strides[i]);
}

Loop::Loop(const Shape& full_shape, const Axes& axes, const std::vector<Operand>& operands)
    : strides(operands.size()) {
  for (int axis : axes) {
    shape.push_back(full_shape[axis]);
    for (size_t i = 0; i < operands.size(); ++i) strides[i].push_back(operands[i].strides[axis]);
  }
  collapse_axes(shape, strides);
  // A loop of one step moves nothing, so it must not spoil an operand's alignment.
  if (count() == 1) strides.assign(operands.size(), {0});
}

Axes traversal_order(const View& view) {
  const auto pace = [&](int axis) {
    const bool moves = view.shape[axis] > 1 && view.strides[axis] != 0;
    return moves ? std::abs(view.strides[axis]) : std::numeric_limits<int64_t>::max();
  };
  Axes order(view.rank());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](int a, int b) { return pace(a) > pace(b); });
  return order;
}

Launch::Launch(const Template& kernel, std::vector<Operand> given, int64_t elements)
    : kernel(kernel), operands(std::move(given)), elements(elements) {
  wide = elements > kMaxNarrowOffset;
  for (const Operand& operand : operands) wide |= operand.reach > kMaxNarrowOffset;
  set_type("I", wide ? "i64" : "int");
  set("kOperands", operands.size());
}

int Launch::add_operands(Loop& loop, int max_width, const Loop* other) {
  const int width = is_small() ? 1 : widest_step(operands, loop, max_width);
  for (const Operand& operand : operands) arguments.push_back(operand.address);
  std::string access;
  for (size_t i = 0; i < operands.size(); ++i) {
    const Operand& operand = operands[i];
    Strides& strides = loop.strides[i];
    const bool unit = is_unit(operand, strides);
    arguments.push_back(strides.back());
    strides.back() *= width;

    const int bytes = operand.vector_bytes, alignment = std::min(kVectorBytes, width * bytes);
    const bool vector = unit && operand.address % alignment == 0 &&
                        stays_aligned(strides, bytes, alignment) &&
                        (!other || stays_aligned(other->strides[i], bytes, alignment));
    // One vector, one element repeated, or elements a stride apart.
    access += width == 1 ? 's' : vector ? 'v' : strides.back() == 0 ? '0' : 's';
  }
  loop.shape.back() /= width;
  set("kWidth", width);
  settings += "constexpr char kAccess[] = \"" + access + "\";\n";
  return width;
}

void Launch::add_loop(const char* rank_name, const Loop& loop) {
  const size_t used = loop.shape.size(), rank = is_small() ? std::max(used, kSmallRank) : used;
  set(rank_name, rank);
  arguments.push_back(loop.count());
  for (size_t i = 1; i <= rank; ++i) {
    // Division by multiplication (Granlund and Montgomery, 1994), for 32-bit offsets.
    const int64_t extent = i <= used ? loop.shape[used - i] : 1;
    const int64_t power = next_power_of_two(extent);
    add({extent, wide ? 0 : ((power - extent) << 32) / extent + 1, __builtin_ctzll(power)});
    for (const Strides& strides : loop.strides) {
      arguments.push_back(i <= used ? strides[used - i] : 0);
    }
  }
}

void Launch::add_program(const Program& code) {
  program = &code;
  for (const Instruction& instruction : code.code) {
    if (instruction.code != Instruction::Constant) continue;
    const Scalar& value = code.constants[instruction.args[0]];
    const DType dtype = instruction.dtype;
    const bool single = compute_type(dtype) == DType::Float32 || dtype == DType::Complex64;
    const auto word = [&](double x) { return single ? bits_of(float(x)) : bits_of(x); };
    arguments.push_back(is_kind(dtype, kInexact) ? word(value.real) : value.integer);
    if (is_kind(dtype, kComplex)) arguments.push_back(word(value.imag));
  }
  arguments.push_back(0);  // An array cannot be empty.
}

void Launch::set(const char* name, int value) {
  settings.append("constexpr int ").append(name).append(" = ");
  settings.append(std::to_string(value)).append(";\n");
}

void Launch::set_type(const char* name, const char* type) {
  settings.append("using ").append(name).append(" = ").append(type).append(";\n");
}

void Launch::set_combine(const char* combine) {
  settings.append("template <class T> using Combine = ").append(combine).append("<T>;\n");
}

std::string Launch::key() const {
  std::string key = kernel.name + settings;
  if (!program) return key;
  const auto append = [&key](std::initializer_list<int> numbers) {
    key.append(reinterpret_cast<const char*>(numbers.begin()), numbers.size() * sizeof(int));
  };
  append({int(program->code.size())});
  for (const Instruction& i : program->code) {
    append({i.code << 16 | int(i.op) << 8 | int(i.dtype), i.args[0], i.args[1], i.args[2]});
  }
  for (int result : program->results) append({result});
  return key;
}

}  // namespace frazil::tensor::cuda
