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

  // Throws if this rank's GPU has met a bad index, for which it may have to wait.
  virtual void check_lookups() = 0;
  // A meeting: waits for every rank to say what it is about to do, and throws on all unless that is
  // the same.
  virtual void agree(const std::string& intent) = 0;
  // Goes to the next meeting with the exception that is being handled, so that the others throw.
  virtual void give_up() = 0;
  // For dense views that are not empty. Sums see only 32-bit and 64-bit numbers, or on a GPU also
  // 16-bit floats. Reduce need not write the output of a rank other than the root.
  virtual void exchange(Exchange exchange, int root, Device device, const View& input,
                        const View& output) = 0;

  const int rank, size;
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

// A kernel that only has the group meet. It takes nothing, and gives a token.
PrimitivePtr meeting(GroupPtr group);
// The group that a kernel has meet, or null.
GroupPtr group_met_by(const Primitive& primitive);

// Has the group give up, unless it knows already of the exception that is being handled.
void abandon(Group& group);
// Comes before each kernel: an exception from then on is a new one.
void forget_abandoned();

}  // namespace frazil::tensor::collectives
