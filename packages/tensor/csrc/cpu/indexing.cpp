// Gather and Scatter: one walk over the indices, with a different action on each pair of elements.
#include <utility>

#include "cpu/backend.h"
#include "cpu/copy.h"
#include "cpu/loops.h"
#include "cpu/pool.h"
#include "cpu/types.h"

namespace frazil::tensor::cpu {
namespace {

// How far one move along an axis goes in the table that is indexed, in the values that go with the
// indices, and in the indices.
struct Steps {
  int64_t table, value, index;
};

constexpr int64_t kLongestLine = 2048, kShortestStretch = 8;

// Some lines, each a stretch of the last axis.
struct Block {
  void* table;
  void* values;
  const int64_t* indices;
  int64_t lines, length;
  Steps down, along;
  int64_t extent, stride;  // Of the indexed axis.

  int64_t offset(int64_t index) const {
    const int64_t place = index + (extent & index >> 63);
    if (static_cast<uint64_t>(place) >= static_cast<uint64_t>(extent))
      throw index_error(index, extent);
    return place * stride;
  }
};

// clang-format off
template <class T> void get(T& entry, T& value) { value = entry; }
template <class T> void set(T& entry, T& value) { entry = value; }
template <class T> void add(T& entry, T& value) { entry += value; }
template <class T> void multiply(T& entry, T& value) { entry *= value; }
template <class T> void raise(T& entry, T& value) { if (value > entry || value != value) entry = value; }
template <class T> void lower(T& entry, T& value) { if (value < entry || value != value) entry = value; }
// clang-format on

using Visitor = void (*)(Block);

template <class T, void (*act)(T& entry, T& value)>
void visit(const Block b) {
  const bool runs = b.along.index == 0 && b.along.table == 1 && b.along.value == 1;
  // Lines that have the same indices check them once.
  const bool shared = !runs && b.down.index == 0 && b.lines > 1 && b.along.value == 1;
  int64_t offsets[kLongestLine];
  for (int64_t i = 0; shared && i < b.length; ++i) {
    offsets[i] = b.offset(b.indices[i * b.along.index]) + i * b.along.table;
  }
  // Stretches of consecutive offsets, as in padding, are worth finding if they are long.
  int breaks[kLongestLine + 1], stretches = 0;
  for (int64_t i = 0; shared && i < b.length; ++i) {
    breaks[stretches] = i;
    stretches += i == 0 || offsets[i] != offsets[i - 1] + 1;
  }
  breaks[stretches] = b.length;
  // A lookup may take its elements in any order, and so needs no branch for each stretch.
  int lone[kLongestLine], longer[kLongestLine], lones = 0, longers = 0;
  for (int k = 0; act == get<T> && k < stretches; ++k) {
    breaks[k + 1] - breaks[k] == 1 ? lone[lones++] = breaks[k] : longer[longers++] = k;
  }
  const bool plain = b.along.index == 1 && b.along.table == 0 && b.stride == 1;
  for (int64_t line = 0; line < b.lines; ++line) {
    T* __restrict table = static_cast<T*>(b.table) + line * b.down.table;
    T* __restrict values = static_cast<T*>(b.values) + line * b.down.value;
    const int64_t* indices = b.indices + line * b.down.index;
    if (runs) {
      const int64_t start = b.offset(*indices);
      for (int64_t i = 0; i < b.length; ++i) act(table[start + i], values[i]);
    } else if (shared && stretches * kShortestStretch <= b.length) {
      for (int i = 0; i < longers; ++i) {
        const int first = breaks[longer[i]], n = breaks[longer[i] + 1] - first;
        __builtin_memcpy(values + first, table + offsets[first], n * sizeof(T));
      }
      for (int i = 0; i < lones; ++i) values[lone[i]] = table[offsets[lone[i]]];
      for (int k = 0; act != get<T> && k < stretches; ++k) {
        T *entries = table + offsets[breaks[k]], *own = values + breaks[k];
        for (int i = 0, n = breaks[k + 1] - breaks[k]; i < n; ++i) act(entries[i], own[i]);
      }
    } else if (plain) {
      const uint64_t extent = b.extent;
      const int64_t length = b.length, step = b.along.value;
#pragma GCC unroll 4
      for (int64_t i = 0; i < length; ++i, values += step) {
        const int64_t index = indices[i];
        act(table[__builtin_expect(uint64_t(index) < extent, 1) ? index : b.offset(index)],
            *values);
      }
    } else if (shared) {
#pragma GCC unroll 4
      for (int64_t i = 0; i < b.length; ++i) act(table[offsets[i]], values[i]);
    } else {
      for (int64_t i = 0; i < b.length; ++i) {
        act(table[b.offset(indices[i * b.along.index]) + i * b.along.table],
            values[i * b.along.value]);
      }
    }
  }
}

// With `writes`, all the indices that can meet at one entry go to one task, in order, so the result
// needs no atomics and is the same every time.
void walk(const View& table, const View& values, const View& indices, int axis, bool writes,
          Visitor visitor) {
  Shape shape = indices.shape;
  std::vector<Strides> strides = {table.strides, values.strides, indices.strides};
  strides[0][axis] = 0;
  const bool along_lines = element_count({shape.begin() + axis + 1, shape.end()}) == 1;
  const Steps round{0, values.strides[axis], indices.strides[axis]};
  const int64_t rounds = writes ? std::exchange(shape[axis], 1) : 1;
  collapse_axes(shape, strides);
  const auto insert = [&](size_t at, int64_t extent, Steps steps) {
    shape.insert(shape.begin() + at, extent);
    const int64_t each[] = {steps.table, steps.value, steps.index};
    for (int i = 0; i < 3; ++i) strides[i].insert(strides[i].begin() + at, each[i]);
  };
  // A scatter along the last axis walks that axis in each line; along another, line by line.
  if (writes) insert(shape.size() - !along_lines, rounds, round);
  if (shape.size() == 1) insert(0, 1, {});

  const int last = shape.size() - 1, bytes = size_of(table.dtype);
  const auto steps = [&](int at) { return Steps{strides[0][at], strides[1][at], strides[2][at]}; };
  const int64_t lines = shape[last - 1], length = shape[last];
  const bool whole_lines = writes && along_lines, all_lines = writes && !along_lines;
  const int64_t width = std::min(length, whole_lines ? length : all_lines ? 256 : kLongestLine);
  // Lines that have the same indices must be enough to repay checking those.
  const int64_t fewest = steps(last - 1).index == 0 && steps(last).index != 0 ? 64 : 1;
  const int64_t height = all_lines ? lines : std::min(lines, std::max(fewest, grain_for(width)));
  const int64_t across = ceil_div(length, width), pieces = across * ceil_div(lines, height);
  const int64_t tasks = element_count(shape) / (lines * length) * pieces;
  parallel_for(tasks, grain_for(width * height), [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const int64_t line = task % pieces / across * height, first = task % across * width;
      const int64_t stop = std::min(first + width, length);
      for (int64_t column = first; column < stop; column += kLongestLine) {
        int64_t at[3];
        for (int i = 0; i < 3; ++i) {
          at[i] = offset_at(task / pieces, shape, strides[i], last - 1) +
                  line * strides[i][last - 1] + column * strides[i][last];
        }
        visitor({table.data<char>() + at[0] * bytes, values.data<char>() + at[1] * bytes,
                 indices.data<int64_t>() + at[2], std::min(height, lines - line),
                 std::min(kLongestLine, stop - column), steps(last - 1), steps(last),
                 table.shape[axis], table.strides[axis]});
      }
    }
  });
}

template <class T>
Visitor combiner(Combine combine) {
  if constexpr (std::is_arithmetic_v<T>) {
    if (combine == Combine::Max) return visit<T, raise<T>>;
    if (combine == Combine::Min) return visit<T, lower<T>>;
  }
  return combine == Combine::Add ? visit<T, add<T>> : visit<T, multiply<T>>;
}

}  // namespace

void CpuBackend::run(const Gather& kernel) {
  const bool reads_much = kernel.output.size() >= kernel.source.size() / 4;
  walk(reads_much ? untransposed(kernel.source) : kernel.source, kernel.output,
       untransposed(kernel.indices), kernel.axis, false,
       with_size(size_of(kernel.source.dtype),
                 [](auto x) -> Visitor { return visit<decltype(x), get<decltype(x)>>; }));
}

void CpuBackend::run(const Scatter& kernel) {
  if (kernel.combine == Combine::Set) {
    walk(kernel.target, untransposed(kernel.updates), untransposed(kernel.indices), kernel.axis,
         true, with_size(size_of(kernel.target.dtype), [](auto x) -> Visitor {
           return visit<decltype(x), set<decltype(x)>>;
         }));
    return;
  }
  const DType wide = wide_type(kernel.target.dtype);
  if (kernel.target.dtype != wide && kernel.updates.size() < kernel.target.size() / 8) {
    // Only the elements that are touched go to the wide array and back. The rest of it is never
    // used.
    const auto carry = [&](const View& from, const View& to) {
      const View picked = empty(kernel.indices.shape, from.dtype);
      run(Gather{kernel.axis, from, kernel.indices, picked});
      run(Scatter{Combine::Set, kernel.axis, kernel.indices, dense_as(picked, to.dtype), to});
    };
    const View scratch = empty(kernel.target.shape, wide);
    carry(kernel.target, scratch);
    run(Scatter{kernel.combine, kernel.axis, kernel.indices, kernel.updates, scratch});
    carry(scratch, kernel.target);
    return;
  }
  const View target = dense_as(kernel.target, wide);
  const View updates =
      kernel.updates.dtype == wide ? untransposed(kernel.updates) : dense_as(kernel.updates, wide);
  walk(target, updates, untransposed(kernel.indices), kernel.axis, true,
       with_wide_type(wide, [&](auto x) { return combiner<decltype(x)>(kernel.combine); }));
  deliver(target, kernel.target);
}

}  // namespace frazil::tensor::cpu
