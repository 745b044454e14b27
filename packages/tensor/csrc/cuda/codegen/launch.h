// One launch of a generated kernel: what to compile, and what to call it with.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "kernel/kernels.h"

namespace frazil::tensor::cuda {

constexpr int kThreads = 256;  // in a block, unless a launch says otherwise
constexpr int kWarps = kThreads / 32;

constexpr int kMaxWidth = 8;           // elements that a thread takes at once
constexpr int64_t kMaxSplits = 65535;  // CUDA's limit on a grid's y

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

constexpr int64_t next_power_of_two(int64_t n) {
  int64_t power = 1;
  while (power < n) power *= 2;
  return power;
}

// What the shape of a launch depends on. The defaults are an H100's.
struct Hardware {
  int processors = 132;
  int threads_per_processor = 2048;
  int shared_bytes = 227 << 10;  // the most that one block may ask for
  int architecture = 90;

  int64_t warps() const { return processors * threads_per_processor / 32; }  // that run at once
};

// A file of device/, and the name of its kernel.
struct KernelTemplate {
  const char* name;
  const char* text;
};

// Something that a kernel's loops step through.
struct Operand {
  enum Role { Read, Write };

  // A view with no buffer counts from its offset.
  Operand(const View& view, Role role);

  Buffer* buffer;
  Role role;
  int64_t address;
  int vector_bytes;  // of one element, or 0 to forbid wide accesses
  Strides strides;
  int64_t reach;  // the largest distance between two of its elements
};

// The inputs, to be read, and then the outputs.
std::vector<Operand> operands_of(const std::vector<View>& inputs, const std::vector<View>& outputs);

// Some axes of a shape, slowest first, merged where every operand allows.
struct Loop {
  Loop(const Shape& full_shape, const Axes& axes, const std::vector<Operand>& operands);
  int64_t count() const { return element_count(shape); }
  bool moves(size_t operand) const;

  Shape shape;
  std::vector<Strides> strides;  // by operand
};

// The axes of `view` from the slowest in memory to the fastest. Those that it repeats come first.
Axes traversal_order(const View& view);

// How a program is laid over a kernel's loops. A kernel steps along lines; a map is one line.
struct Staging {
  std::vector<Fused::Extent> extents;
  uint64_t stepping = 0;  // a bit for each input that may vary along a line
  // Whether values stay in registers from one stage to the next. If not, each stage computes what
  // it needs from the inputs, and only the last stores.
  bool keeps = false;
  uint64_t late = 0;          // with `keeps`, inputs that the first stage to use them loads
  bool partial_sums = false;  // Across outputs are a block's own, in the compute type
};

// The source depends on `kernel`, `settings`, `program` and `staging` only. Sizes, strides and
// constants are arguments, so a new shape or value seldom needs a new kernel.
struct Launch {
  // `elements` is the most that any of its loops or offsets must count.
  Launch(const KernelTemplate& kernel, std::vector<Operand> operands, int64_t elements);

  // How many neighbours along the fastest axis of `loop` a thread does best to take, up to `most`.
  // `other` is the kernel's other loop, if any. Unless `ragged`, it divides that axis.
  int width_for(const Loop& loop, int most, const Loop* other = nullptr, bool ragged = false) const;
  // The same for an indexing kernel, whose lanes share their elements of the `tables`. Where
  // neighbours cannot, it may take lanes from a slower axis, which become the last axis of `loop`.
  int width_sharing(Loop& loop, std::initializer_list<int> tables) const;
  // How many pieces of `bytes` a thread of an indexing kernel takes, to have enough in flight.
  int unroll_for(int bytes) const;
  // Adds the `Operands` argument. With an `anchor`, pieces start wherever that operand is aligned.
  void add_operands(const Loop& loop, int width, const Loop* other = nullptr, int anchor = -1);
  // Adds a `Loop` argument, and its type as a setting. A higher rank lets more loops share a type.
  void add_loop(const char* type, const Loop& loop, size_t least_rank = 1);
  // Adds the `Constants` argument.
  void add_program(const Program& code, Staging how);
  void add(std::initializer_list<int64_t> words) { arguments.insert(arguments.end(), words); }

  void set(const char* name, int value);
  void set_type(const char* name, const char* type);
  void set_combine(const char* combine);
  // Defines a function from an operand's number to its entry in `table`, which is below 64.
  void set_table(const char* name, const std::vector<int>& table);

  // Equal for two launches only if their sources are, and much cheaper to make.
  std::string key() const;

  const KernelTemplate& kernel;
  std::vector<Operand> operands;
  int64_t elements;
  bool wide;   // offsets need 64 bits
  bool small;  // too little work to repay a kernel that is special to its layout
  std::string settings;
  const Program* program = nullptr;
  Staging staging;
  std::vector<int> layouts;  // for each set of operands with the same strides, the first of them
  std::string access;        // by operand: see add_operands
  std::vector<int64_t> arguments;
  // The ranges of `arguments` that hold constants, whose bits may look like anything.
  std::vector<std::pair<size_t, size_t>> constant_words;
  int64_t blocks = 1, splits = 1;  // the grid's x and y
  int threads = kThreads;
  bool checks_indices = false;
  int shared_bytes = 0;  // dynamic; may differ between launches of one kernel
};

inline int64_t address_of(const View& view) {
  return view.buffer ? reinterpret_cast<int64_t>(view.data()) : 0;
}

}  // namespace frazil::tensor::cuda
