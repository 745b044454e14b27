// Chooses a launch's vector width and loops, and packs its settings and arguments.
#include "cuda/codegen/launch.h"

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
constexpr int64_t kSmallElements = 1 << 14, kLargeElements = 1 << 20;

bool are_multiples(Strides::const_iterator begin, Strides::const_iterator end, int64_t of) {
  return std::all_of(begin, end, [&](int64_t stride) { return stride % of == 0; });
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

std::vector<Operand> operands_of(const std::vector<View>& inputs,
                                 const std::vector<View>& outputs) {
  std::vector<Operand> operands;
  operands.reserve(inputs.size() + outputs.size());
  for (const View& input : inputs) operands.emplace_back(input, Operand::Read);
  for (const View& output : outputs) operands.emplace_back(output, Operand::Write);
  return operands;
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

bool Loop::moves(size_t operand) const {
  return std::any_of(strides[operand].begin(), strides[operand].end(),
                     [](int64_t stride) { return stride != 0; });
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

Launch::Launch(const KernelTemplate& kernel, std::vector<Operand> given, int64_t elements)
    : kernel(kernel), operands(std::move(given)), elements(elements) {
  settings.reserve(512);
  arguments.reserve(128);
  small = elements <= kSmallElements;
  wide = elements > kMaxNarrowOffset;
  for (const Operand& operand : operands) {
    wide |= operand.reach + (operand.buffer ? 0 : std::abs(operand.address)) > kMaxNarrowOffset;
  }
  set_type("I", wide ? "i64" : "int");
  set("kOperands", operands.size());
}

// The widest of the operands that stream fills a vector. With two a thread, each access would use
// half of every sector that it touches.
int Launch::width_for(const Loop& loop, int most, const Loop* other, bool ragged) const {
  int widest = 0;
  for (size_t i = 0; i < operands.size(); ++i) {
    const bool streams = !other || other->count() == 1 || other->moves(i);
    if (streams && loop.strides[i].back() == 1) widest = std::max(widest, operands[i].vector_bytes);
  }
  if (small || widest == 0) return 1;
  int width = std::min(most, kVectorBytes / widest);
  while (!ragged && loop.shape.back() % width != 0) width /= 2;
  return width;
}

int Launch::width_sharing(Loop& loop, std::initializer_list<int> tables) const {
  constexpr int kLanes = 4;
  const auto is_shared = [&](size_t axis) {
    return std::all_of(tables.begin(), tables.end(),
                       [&](int k) { return loop.strides[k][axis] == 0; });
  };
  const size_t last = loop.shape.size() - 1;
  const int width = width_for(loop, is_shared(last) ? kMaxWidth : 1);
  if (width > 1 || elements < kLargeElements) return width;
  for (size_t axis = 0; axis < last; ++axis) {
    if (!is_shared(axis) || loop.shape[axis] % kLanes != 0) continue;
    loop.shape[axis] /= kLanes;
    loop.shape.push_back(kLanes);
    for (Strides& strides : loop.strides) {
      strides.push_back(strides[axis]);
      strides[axis] *= kLanes;
    }
    return kLanes;
  }
  return 1;
}

int Launch::unroll_for(int bytes) const {
  return elements < kLargeElements ? 1 : std::clamp(kVectorBytes / bytes, 1, 4);
}

void Launch::add_operands(const Loop& loop, int width, const Loop* other, int anchor) {
  // Whether all of an operand's pieces are aligned.
  const auto is_aligned = [&](size_t i) {
    const Operand& operand = operands[i];
    const Strides& strides = loop.strides[i];
    const int64_t period = std::min(width, kVectorBytes / operand.vector_bytes);
    Strides starts = other ? other->strides[i] : Strides();
    starts.push_back(operand.address / operand.vector_bytes);
    if (anchor >= 0) {
      for (size_t k = 0; k + 1 < starts.size(); ++k) starts[k] -= other->strides[anchor][k];
      starts.back() -= operands[anchor].address / operands[anchor].vector_bytes;
    }
    return are_multiples(starts.begin(), starts.end(), period) &&
           are_multiples(strides.begin(), strides.end() - 1, period);
  };
  std::vector<int> layout_of;
  for (size_t i = 0; i < operands.size(); ++i) {
    arguments.push_back(operands[i].address);
    const auto same = std::find_if(layouts.begin(), layouts.end(), [&](int k) {
      return !small && loop.strides[k] == loop.strides[i] &&
             (!other || other->strides[k] == other->strides[i]);
    });
    layout_of.push_back(same - layouts.begin());
    if (same == layouts.end()) layouts.push_back(i);

    // A piece is one vector, unaligned neighbours, one element repeated, or has a stride.
    const int64_t stride = loop.strides[i].back();
    const bool vector = width > 1 && stride == 1 && operands[i].vector_bytes && is_aligned(i);
    access += width == 1 ? 's' : vector ? 'v' : stride == 1 ? 'u' : stride == 0 ? '0' : 's';
  }
  for (int i : layouts) arguments.push_back(loop.strides[i].back());
  set("kWidth", width);
  set("kLayouts", layouts.size());
  set_table("layout_of", layout_of);
  settings += "constexpr char access_of(int i) { return \"" + access + "\"[i]; }\n";
}

void Launch::add_loop(const char* type, const Loop& loop, size_t least_rank) {
  const size_t used = loop.shape.size();
  const size_t rank = std::max(small ? used + used % 2 : used, least_rank);
  uint64_t moving = 0, unit = 0;
  for (size_t k = 0; k < layouts.size(); ++k) {
    moving |= uint64_t{small || loop.moves(layouts[k])} << k;
    unit |= uint64_t{!small && loop.strides[layouts[k]].back() == 1} << k;
  }
  const std::string name = "Loop<" + std::to_string(rank) + ", " + std::to_string(moving) + ", " +
                           std::to_string(unit) + ">";
  set_type(type, name.c_str());
  arguments.push_back(loop.count());
  for (size_t i = 1; i <= rank; ++i) {
    // Division by multiplication (Granlund and Montgomery, 1994), for 32-bit offsets.
    const int64_t extent = i <= used ? loop.shape[used - i] : 1;
    const int64_t power = next_power_of_two(extent);
    add({extent, wide ? 0 : ((power - extent) << 32) / extent + 1, __builtin_ctzll(power)});
    for (int k : layouts) arguments.push_back(i <= used ? loop.strides[k][used - i] : 0);
  }
}

void Launch::add_program(const Program& code, Staging how) {
  program = &code;
  staging = std::move(how);
  const size_t first = arguments.size();
  for (const Instruction& instruction : code.code) {
    if (instruction.code != Instruction::Constant) continue;
    const Scalar& value = code.constants[instruction.args[0]];
    const DType dtype = instruction.dtype;
    const auto word = [&](double x) { return is_double(dtype) ? bits_of(x) : bits_of(float(x)); };
    arguments.push_back(is_kind(dtype, kInexact) ? word(value.real) : value.integer);
    if (is_kind(dtype, kComplex)) arguments.push_back(word(value.imag));
  }
  constant_words.emplace_back(first, arguments.size());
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

void Launch::set_table(const char* name, const std::vector<int>& table) {
  settings.append("constexpr int ").append(name).append("(int i) { return \"");
  for (int entry : table) settings += {'\\', char('0' + entry / 8), char('0' + entry % 8)};
  settings += "\"[i]; }\n";
}

std::string Launch::key() const {
  std::string key = kernel.name + settings;
  if (!program) return key;
  const auto append = [&key](std::initializer_list<int> numbers) {
    key.append(reinterpret_cast<const char*>(numbers.begin()), numbers.size() * sizeof(int));
  };
  append({int(program->code.size())});
  for (const Instruction& i : program->code) {
    append({int(i.reduction) << 24 | i.code << 16 | int(i.op) << 8 | int(i.dtype), i.args[0],
            i.args[1], i.args[2]});
  }
  for (size_t i = 0; i < program->results.size(); ++i) {
    append({program->results[i], staging.extents[i]});
  }
  append({int(staging.stepping), int(staging.stepping >> 32), int(staging.late),
          int(staging.late >> 32), staging.keeps, staging.partial_sums});
  return key;
}

}  // namespace frazil::tensor::cuda
