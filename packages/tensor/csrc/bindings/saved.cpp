// After the tag, the table has an entry for each value that is not empty: the number of its tensor,
// its offset and its strides. Where a tensor is named for the first time, its own strides follow
// the number.
#include "bindings/saved.h"

#include <algorithm>
#include <unordered_map>

#include "graph/require.h"

namespace frazil::tensor {
namespace {

// A hook may give a tensor back in another layout than it took it in.
View with_strides(View view, Strides strides, Device device) {
  bool same = true;
  int64_t span = 1;
  for (int i = 0; i < view.rank(); ++i) {
    same &= view.shape[i] == 1 || view.strides[i] == strides[i];
    span += (view.shape[i] - 1) * strides[i];
  }
  if (same) return view;
  Backend& backend = backend_of(device);
  View copy{backend.allocate_bytes(span * size_of(view.dtype)), 0, view.shape, std::move(strides),
            view.dtype};
  backend.copy(view, copy);
  return copy;
}

}  // namespace

nb::list pack_saved(const Guest& guest, int64_t tag, const Views& values, const Specs& specs,
                    const nb::list& operands, const Views& given) {
  std::unordered_map<const Buffer*, size_t> operand_of, numbers;
  for (size_t i = 0; i < given.size(); ++i) operand_of[given[i].buffer.get()] = i;
  nb::list tensors;
  tensors.append(nb::none());
  Shape table{tag};
  const auto write = [&](const Strides& words) {
    table.insert(table.end(), words.begin(), words.end());
  };
  for (size_t i = 0; i < values.size(); ++i) {
    const View& value = values[i];
    if (value.size() == 0) continue;
    const auto [entry, is_new] = numbers.emplace(value.buffer.get(), tensors.size());
    table.push_back(entry->second);
    if (const auto operand = operand_of.find(entry->first); is_new && operand != operand_of.end()) {
      tensors.append(operands[operand->second]);
      write(given[operand->second].strides);
    } else if (is_new) {
      const View bytes{value.buffer, 0, {int64_t(value.buffer->bytes)}, {1}, DType::UInt8};
      tensors.append(guest.tensor_of(bytes, specs[i].device));
      write(bytes.strides);
    }
    table.push_back(value.offset);
    write(value.strides);
  }
  const View words = host_backend().empty({int64_t(table.size())}, DType::Int64);
  std::copy(table.begin(), table.end(), words.data<int64_t>());
  tensors[0] = guest.tensor_of(words, {});
  return tensors;
}

Views unpack_saved(Guest& guest, const nb::list& tensors, const Specs& specs) {
  const View table = host_backend().dense(guest.view_of(tensors[0], {}, false));
  const int64_t *next = table.data<int64_t>() + 1, *end = table.data<int64_t>() + table.size();
  const auto read = [&](int64_t count) {
    require(table.dtype == DType::Int64 && count <= end - next, "backward",
            "a hook has changed the shape or dtype of a saved tensor");
    next += count;
    return Shape(next - count, next);
  };
  Views sources(tensors.size()), values;
  values.reserve(specs.size());
  for (const Spec& spec : specs) {
    if (spec.bytes() == 0) {
      values.push_back(backend_of(spec.device).empty(spec.shape, spec.dtype));
      continue;
    }
    const int64_t number = read(1)[0];
    View& source = sources.at(number);
    if (!source.buffer) {
      source = guest.view_of(tensors[number], spec.device, true);
      source = with_strides(source, read(source.rank()), spec.device);
    }
    const int64_t offset = read(1)[0];
    const View& value = values.emplace_back(
        View{source.buffer, offset, spec.shape, read(spec.shape.size()), spec.dtype});
    int64_t last = offset;
    for (int i = 0; i < value.rank(); ++i) {
      last += std::max<int64_t>((value.shape[i] - 1) * value.strides[i], 0);
    }
    require(size_t(last + 1) * size_of(spec.dtype) <= source.buffer->bytes, "backward",
            "a hook has changed the shape or dtype of a saved tensor");
  }
  return values;
}

}  // namespace frazil::tensor
