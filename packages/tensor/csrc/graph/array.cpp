#include "graph/array.h"

#include <algorithm>
#include <atomic>

#include "graph/primitive.h"
#include "kernel/backend.h"

namespace frazil::tensor {
namespace {

std::atomic<uint64_t> node_count{0};
thread_local GraphUsage this_thread_usage;

void count_values(const Node& node, GraphUsage& usage) {
  for (const View& view : node.values) {
    usage.value_bytes += std::min<size_t>(view.size() * size_of(view.dtype), view.buffer->bytes);
  }
}

// Whether a result is an absent gradient (see ops/absent.h), given that some input is one.
bool stays_absent(const Primitive& primitive, const Arrays& inputs) {
  using Role = Primitive::Role;
  if (primitive.role() == Role::View) return true;
  if (primitive.role() == Role::Reduce) return primitive.reduction() == Reduction::Sum;
  if (primitive.role() != Role::Elementwise) return false;
  const Instruction instruction = primitive.instruction();
  if (instruction.code == Instruction::Cast) return true;
  if (instruction.code != Instruction::Apply) return false;
  switch (instruction.op) {
    case Op::Negative:
    case Op::Multiply:
      return true;
    case Op::Divide:
      return inputs[0].node()->absent && !inputs[1].node()->absent;
    case Op::Add:
    case Op::Subtract:
      return inputs[0].node()->absent && inputs[1].node()->absent;
    default:
      return false;
  }
}

std::shared_ptr<Node> link(PrimitivePtr primitive, Arrays inputs, Specs specs) {
  for (const Spec& spec : specs) check_shape(primitive->name(), spec.shape);
  auto node = std::make_shared<Node>();
  GraphUsage& usage = this_thread_usage;
  usage.nodes += primitive->weight();
  for (const Array& input : inputs) {
    if (input.device() != inputs[0].device() && !primitive->mixes_devices()) {
      throw std::invalid_argument(std::string(primitive->name()) + ": the operands are on " +
                                  text(inputs[0].device()) + " and " + text(input.device()) +
                                  "; move one with .to_device()");
    }
    Node& from = *input.node();
    if (from.maker && from.maker != &usage) count_values(from, usage), from.maker = nullptr;
    node->abstract |= from.abstract;
    node->absent |= from.absent;
    node->reads_shared |= from.computed() ? input.view().buffer->shared : from.reads_shared;
    node->awaits_write |= !from.computed() && from.awaits_write;
    node->depth = std::max(node->depth, from.computed() ? 1 : from.depth + 1);
    if (from.retention && from.retention->active &&
        (!node->retention || from.retention->since < node->retention->since)) {
      node->retention = from.retention;
    }
  }
  node->awaits_write |= primitive->overwrites(0);
  node->absent = node->absent && stays_absent(*primitive, inputs);
  node->primitive = std::move(primitive);
  node->inputs = std::move(inputs);
  node->specs = std::move(specs);
  return node;
}

}  // namespace

Array::Array(View view, Device device) : node_(std::make_shared<Node>()) {
  node_->specs.push_back({view.shape, view.dtype, device});
  std::vector<View> views;
  views.push_back(std::move(view));
  node_->set_values(std::move(views));
}

Array::Array(const Array&) = default;
Array::Array(Array&&) noexcept = default;
Array& Array::operator=(const Array&) = default;
Array& Array::operator=(Array&&) noexcept = default;
Array::~Array() = default;

Node::Node() : id(node_count.fetch_add(1, std::memory_order_relaxed)) {}

Node::~Node() { detach(); }

void Node::set_values(std::vector<View> views) {
  values = std::move(views);
  maker = &this_thread_usage;
  count_values(*this, this_thread_usage);
}

// Takes over the inputs of each node that is about to die, so that a long chain needs no stack.
void Node::detach() {
  Arrays pending = std::move(inputs);
  inputs.clear();
  while (!pending.empty()) {
    const std::shared_ptr<Node> last = std::move(pending.back().node_);
    pending.pop_back();
    if (last.use_count() != 1) continue;
    for (Array& input : last->inputs) pending.push_back(std::move(input));
    last->inputs.clear();
  }
  primitive.reset();
  retention.reset();
}

uint64_t next_node_id() { return node_count.load(std::memory_order_relaxed); }

const GraphUsage& graph_usage() { return this_thread_usage; }

Array make_node(PrimitivePtr primitive, Arrays inputs, Spec spec) {
  Specs specs;
  specs.push_back(std::move(spec));
  return {link(std::move(primitive), std::move(inputs), std::move(specs)), 0};
}

Arrays make_nodes(PrimitivePtr primitive, Arrays inputs, Specs specs) {
  return outputs_of(link(std::move(primitive), std::move(inputs), std::move(specs)));
}

Arrays outputs_of(const std::shared_ptr<Node>& node) {
  Arrays outputs;
  for (size_t i = 0; i < node->specs.size(); ++i) outputs.emplace_back(node, static_cast<int>(i));
  return outputs;
}

Array placeholder(Spec spec) {
  auto node = std::make_shared<Node>();
  node->specs.push_back(std::move(spec));
  node->abstract = true;
  return {std::move(node), 0};
}

Arrays placeholders(const Specs& specs) {
  Arrays arrays;
  for (const Spec& spec : specs) arrays.push_back(placeholder(spec));
  return arrays;
}

void refuse_abstract(const Spec& spec) {
  throw TypeError(
      "this tensor (" + text(spec) +
      ") has no value: it stands for an input of a function that jit, vmap, cond or a loop is "
      "tracing, or has outlived that trace. Use ft.where or ft.cond in place of `if`, pass Python "
      "numbers for what decides shapes, and return tensors instead of storing them outside");
}

Array from_host(const void* data, const Spec& spec) {
  check_shape("asarray", spec.shape);
  Backend& backend = backend_of(spec.device);
  View view = backend.empty(spec.shape, spec.dtype);
  if (view.size() > 0) backend.upload(view.data(), data, view.size() * size_of(spec.dtype));
  return {std::move(view), spec.device};
}

void download(const View& view, Device device, void* host) {
  if (view.size() == 0) return;
  Backend& backend = backend_of(device);
  const View dense = backend.dense(view);
  backend.flush();
  backend.download(host, dense.data(), dense.size() * size_of(dense.dtype));
}

void check_shape(const char* op, const Shape& shape) {
  const auto refuse = [&](const char* why) {
    throw std::invalid_argument(std::string(op) + ": the shape " + text(shape) + why);
  };
  if (shape.size() > kMaxRank) refuse(" has more than 64 axes");
  int64_t bytes = size_of(DType::Complex128);
  for (int64_t extent : shape) {
    if (extent < 0) refuse(" has a negative extent");
    if (__builtin_mul_overflow(bytes, std::max<int64_t>(extent, 1), &bytes)) {
      refuse(" is too large: an array holds fewer than 2**59 elements");
    }
  }
}

std::string text(Device device) {
  const Capabilities& capabilities = capabilities_of(device);
  return capabilities.name + (capabilities.is_host ? "" : ":" + std::to_string(device.index));
}

std::string text(const Spec& spec) {
  return std::string(name_of(spec.dtype)) + " " + text(spec.shape) + " on " + text(spec.device);
}

}  // namespace frazil::tensor
