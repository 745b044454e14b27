#include "ops/collectives.h"

#include <algorithm>
#include <mutex>
#include <utility>

#include "ops/ops.h"

namespace frazil::tensor::collectives {
namespace {

const char* name_of(Exchange exchange) { return kExchangeNames[static_cast<int>(exchange)]; }
bool adds_axis(Exchange exchange) { return exchange == Exchange::AllGather; }
bool drops_axis(Exchange e) { return e == Exchange::ReduceScatter || e == Exchange::Take; }
bool sends(Exchange e) { return e != Exchange::Keep && e != Exchange::Take; }
bool sums(Exchange e) {
  return e == Exchange::AllReduce || e == Exchange::ReduceScatter || e == Exchange::Reduce;
}

// MPI has no 16-bit floats and NCCL no 16-bit integers, and MPI's vector code saturates narrow
// ones.
DType summed_as(const Spec& spec) {
  if (is_kind(spec.dtype, kInteger)) return size_of(spec.dtype) < 4 ? DType::Int32 : spec.dtype;
  const bool as_stored =
      capabilities_of(spec.device).sums_narrow_floats && size_of(spec.dtype) >= 2;
  return as_stored ? spec.dtype : compute_type(spec.dtype);
}

Collective transposed(Collective collective) {
  std::swap(collective.exchange, collective.transpose);
  return collective;
}

Spec result_of(const Collective& collective, Spec spec) {
  const int64_t ranks = collective.group->size;
  if (adds_axis(collective.exchange)) spec.shape.insert(spec.shape.begin(), ranks);
  if (drops_axis(collective.exchange)) {
    require(!spec.shape.empty() && spec.shape[0] == ranks, name_of(collective.exchange),
            "the leading axis of ", spec.shape, " must have an element for each of the ", ranks,
            " ranks");
    spec.shape.erase(spec.shape.begin());
  }
  return spec;
}

// The groups whose ranks have all heard of the exception that this thread is handling.
thread_local std::vector<const Group*> abandoned;

std::mutex& turn() {
  static std::mutex mutex;
  return mutex;
}

// Returns call(what to say at the meeting).
template <class Call>
auto meet(Group& group, std::string intent, bool wait, Call call) {
  if (group.link) group.link->check_lookups(wait);
  if (group.withdrawn) intent += ", after leaving " + text(group.withdrawn) + " steps unfinished";
  abandoned.push_back(&group);  // A meeting that throws does so on every rank.
  const auto result = call(intent);
  abandoned.pop_back();
  return result;
}

// A kernel that involves other ranks. When it is recorded, its plan has them agree at each replay.
class Attended : public Primitive {
 public:
  Attended(const char* name, Appointment appointment)
      : Primitive(name, Role::Kernel), appointment(std::move(appointment)) {}

  const Appointment appointment;  // Without a group if nothing is sent.

 protected:
  // Has the ranks agree, and then calls `exchange`.
  void attend(Backend& backend, const std::function<void()>& exchange) const {
    Group& group = *appointment.group;
    if (&backend != &backend_of(appointment.device)) return exchange();
    backend.flush();
    const std::lock_guard lock(turn());
    if (group.agreed == 0) {
      meet(group, appointment.intent, true, [&](const std::string& intent) {
        group.agree(intent);
        return true;
      });
      group.agreed = 1;
    }
    if (capabilities_of(appointment.device).is_host) {
      exchange();
    } else {
      group.link->timed(exchange);
    }
    --group.agreed;
  }
};

class Meeting final : public Attended {
 public:
  Meeting(GroupPtr group, Device device)
      : Attended("meeting",
                 {std::move(group), device,
                  "the end of a jitted step that looks up indices after its last collective"}) {}

  bool run(Backend& backend, Views&, Views& outputs) const override {
    backend.allocate(outputs[0]);
    attend(backend, [] {});
    return true;
  }
};

Appointment appointment_for(const Collective& collective, const Spec& input) {
  const auto& [group, exchange, transpose, root, call] = collective;
  // The ranks of a job have GPUs of different numbers.
  std::string intent = std::string(name_of(exchange)) + " of " + text(input.dtype) + " " +
                       text(input.shape) + " on " + capabilities_of(input.device).name;
  if (exchange == Exchange::Broadcast || exchange == Exchange::Reduce) {
    intent += " with root " + text(root);
  }
  return {sends(exchange) ? group : nullptr, input.device, intent + " for " + call};
}

// It is not pure (its attributes are incomplete), so the compiler neither merges nor reorders it.
class CollectivePrimitive final : public Attended {
 public:
  CollectivePrimitive(Collective collective, const Spec& input)
      : Attended(name_of(collective.exchange), appointment_for(collective, input)),
        collective_(std::move(collective)) {}

  bool run(Backend& backend, Views& inputs, Views& outputs) const override {
    Group* const group = collective_.group.get();
    const Exchange exchange = collective_.exchange;
    const int root = collective_.root;
    for (View& output : outputs) backend.allocate(output);
    const View& output = outputs[0];
    if (!sends(exchange)) {
      View part = inputs[0];
      if (exchange == Exchange::Take) {
        part.offset += group->rank * part.strides[0];
        part.shape.erase(part.shape.begin());
        part.strides.erase(part.strides.begin());
      }
      if (output.size() > 0) backend.copy(part, output);
      return true;
    }
    // Whatever can fail comes first: once the ranks have agreed, each must go on.
    const View input = output.size() > 0 ? backend.dense(inputs[0]) : inputs[0];
    attend(backend, [&] {
      if (output.size() == 0) return;
      if (capabilities_of(appointment.device).is_host) {
        group->exchange(exchange, root, input, output);
      } else {
        group->link->exchange(backend, exchange, root, input, output);
      }
      if (exchange == Exchange::Reduce && group->rank != root) backend.fill(output, {});
    });
    return true;
  }

  Arrays vjp(const Site& site, const Arrays& cotangents, const Mask&) const override {
    if (!cotangents[0]) return {Array(), Array()};
    return {apply(transposed(collective_), cotangents[0], site.inputs[1])[0], Array()};
  }

  Arrays jvp(const Site& site, const Arrays& tangents) const override {
    if (!tangents[0]) return {Array(), Array()};
    return {apply(collective_, tangents[0], site.inputs[1])[0], Array()};
  }

  Arrays vmap(const Batch& batch) const override {
    // The axis of the ranks has to come first.
    const Array x = batch.full(0);
    const Array token = batch.batched[1] ? eager_token(appointment.device) : batch.inputs[1];
    const Arrays results =
        apply(collective_, drops_axis(collective_.exchange) ? move_axis(x, 0, 1) : x, token);
    return {adds_axis(collective_.exchange) ? move_axis(results[0], 0, 1) : results[0],
            broadcast_to(results[1], {batch.size})};
  }

 private:
  Collective collective_;
};

// Its inputs are the parts and a token.
class Joined final : public Primitive {
 public:
  Joined(Collective collective, double scale)
      : Primitive(name_of(collective.exchange), Role::Composite),
        collective_(std::move(collective)),
        scale_(scale) {}

  Arrays decompose(const Arrays& inputs, const Specs&) const override {
    const Arrays parts(inputs.begin(), inputs.end() - 1);
    const Arrays joined =
        apply(collective_, concatenate(parts, parts[0].rank() - 1), inputs.back());
    Arrays results;
    int64_t start = 0;
    for (const Array& part : parts) {
      const int64_t length = part.shape().back();
      results.push_back(slice_axis(joined[0], joined[0].rank() - 1, start, length));
      start += length;
    }
    results.push_back(joined[1]);
    return results;
  }

  Arrays vjp(const Site& site, const Arrays& cotangents, const Mask& wanted) const override {
    std::vector<size_t> sent;
    Arrays parts, found(site.inputs.size());
    Collective back = transposed(collective_);
    back.call += ", gradients";
    for (size_t i = 0; i + 1 < found.size(); ++i) {
      if (!wanted[i] || !cotangents[i] || cotangents[i].node()->absent) continue;
      sent.push_back(i);
      parts.push_back(cotangents[i] * scale_);
      back.call += " " + text(i);
    }
    if (sent.empty()) return found;
    const Arrays results = apply_joined(back, 1 / scale_, std::move(parts), site.inputs.back());
    for (size_t k = 0; k < sent.size(); ++k) found[sent[k]] = results[k];
    return found;
  }

 private:
  Collective collective_;
  double scale_;
};

}  // namespace

Arrays apply(const Collective& collective, const Array& x, const Array& token) {
  const Exchange exchange = collective.exchange;
  if (sums(exchange)) require_kind(name_of(exchange), x.dtype(), kNumber);
  const Array sent = sums(exchange) ? astype(x, summed_as(x.spec())) : x;
  Arrays results = make_nodes(std::make_shared<CollectivePrimitive>(collective, sent.spec()),
                              {sent, token}, {result_of(collective, sent.spec()), token.spec()});
  results[0] = astype(results[0], x.dtype());
  return results;
}

Arrays apply_joined(const Collective& collective, double scale, Arrays parts, const Array& token) {
  Specs specs;
  for (const Array& part : parts) specs.push_back(result_of(collective, part.spec()));
  specs.push_back(token.spec());
  parts.push_back(token);
  return make_nodes(std::make_shared<Joined>(collective, scale), std::move(parts), specs);
}

Array eager_token(Device device) {
  View view = backend_of(device).empty({}, DType::Bool);
  view.buffer->shared = true;
  return {std::move(view), device};
}

const Appointment* appointment_of(const Primitive& primitive) {
  if (primitive.role() != Primitive::Role::Kernel) return nullptr;
  const auto* attended = dynamic_cast<const Attended*>(&primitive);
  return attended && attended->appointment.group ? &attended->appointment : nullptr;
}

PrimitivePtr meeting(GroupPtr group, Device device) {
  return std::make_shared<Meeting>(std::move(group), device);
}

bool offer(Group& group, const std::string& agenda, bool wait) {
  const std::lock_guard lock(turn());
  return meet(group, agenda, wait, [&](const std::string& said) { return group.offer(said); });
}

void withdraw(Group& group) {
  abandoned.push_back(&group);
  ++group.withdrawn;
}

void abandon(Group& group) {
  if (std::count(abandoned.begin(), abandoned.end(), &group)) return;
  abandoned.push_back(&group);
  const std::lock_guard lock(turn());
  if (std::exchange(group.agreed, 0) > 0) return group.break_off();
  group.give_up();
}

void forget_abandoned() { abandoned.clear(); }

}  // namespace frazil::tensor::collectives
