// Operations between the processes of a job, which are called ranks, as primitives of the graph.
#pragma once

#include "graph/primitive.h"
#include "kernel/exchange.h"

namespace frazil::tensor::collectives {

// Some ranks, of which this process is number `rank`. Its methods are called without the GIL, by
// one thread at a time.
class Group {
 public:
  Group(int rank, int size) : rank(rank), size(size) {}
  virtual ~Group() = default;

  // A meeting: waits for every rank to say what it is about to do, and throws on all unless that is
  // the same.
  virtual void agree(const std::string& intent) = 0;
  // A meeting about several collectives. False on all ranks unless all offer the same; those that
  // came to agree on a single one then wait for another meeting.
  virtual bool offer(const std::string& agenda) = 0;
  // Goes to the next meeting with the exception that is being handled, so that the others throw.
  virtual void give_up() = 0;
  // This rank has failed amid exchanges that it had agreed to, so it can make no more.
  virtual void break_off() = 0;
  // As GpuLink::exchange, in the host's memory. Sums see only 32-bit and 64-bit numbers.
  virtual void exchange(Exchange exchange, int root, const View& input, const View& output) = 0;

  const int rank, size;
  std::unique_ptr<GpuLink> link;  // Null in a job without GPUs.
  int64_t agreed = 0;             // How many of the next collectives need no meeting.
  int64_t withdrawn = 0;          // How many accepted offers it has not carried out.
};
using GroupPtr = std::shared_ptr<Group>;

// A linear map. `transpose` is what its cotangent goes through: the true transpose, unless the
// caller counts a value that all ranks hold alike as one value.
struct Collective {
  GroupPtr group;
  Exchange exchange, transpose;
  int root = 0;
  std::string call;  // The caller and its options, on which the ranks must agree too.
};

// Gives the result and a new token. Tokens are bool scalars whose values are never read: they make
// one collective depend on another, and so keep it in a plan that has no use for its result.
Arrays apply(const Collective& collective, const Array& x, const Array& token);

// Gives a result for each part, and then a token, from one exchange of the parts joined along their
// last axis. Cotangents are multiplied by `scale` and go back likewise, less those that are absent.
Arrays apply_joined(const Collective& collective, double scale, Arrays parts, const Array& token);

// A token that stands for the memory of the other ranks. As with any memory that others write, what
// depends on it is not left lazy, so all ranks run their collectives in the order of the program.
Array eager_token(Device device);

// What the ranks of a group must agree on before a kernel runs.
struct Appointment {
  GroupPtr group;
  Device device;
  std::string intent;
};
// Null for a kernel that does not involve other ranks.
const Appointment* appointment_of(const Primitive& primitive);
// A kernel that only has the group meet. It takes nothing, and gives a token.
PrimitivePtr meeting(GroupPtr group, Device device);

// Group::offer, after a check for a bad index that may `wait` for the GPU.
bool offer(Group& group, const std::string& agenda, bool wait);
// For a handler of an exception that keeps this rank from starting on an accepted offer. Later
// meetings fail unless all ranks of the group have withdrawn too.
void withdraw(Group& group);

// Has the group give up, unless it knows already of the exception that is being handled.
void abandon(Group& group);
// Comes before each kernel: an exception from then on is a new one.
void forget_abandoned();

}  // namespace frazil::tensor::collectives
