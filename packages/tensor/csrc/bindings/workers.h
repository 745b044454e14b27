// Notices a part of a derivative that would be lost because another thread computed it.
//
// A Scope acts on its own thread alone. So a worker that uses one of its originals, or runs a
// jitted function on a traced value, gets results with no derivative. Whatever that worker makes or
// assigns from then on is marked where the function uses it, and the derivative is refused if it
// would pass through a mark. All of this needs the GIL.
#pragma once

#include <unordered_map>
#include <unordered_set>

#include "bindings/handle.h"

namespace frazil::tensor {

// The other threads, as one call of a transform's function sees them.
class Workers {
 public:
  Workers(const Scope& scope, const Trace& trace);
  ~Workers();
  Workers(const Workers&) = delete;
  Workers& operator=(const Workers&) = delete;

  const Arrays& marks() const { return marks_; }

  // The variables of the derivatives under way, in all threads.
  static Arrays all_variables();
  static bool is_any_elsewhere();
  // The tensor's `value`, marked if need be.
  static Array note_use(const Tensor& tensor, Array value);
  static void note_write(const Tensor& tensor);
  // A plan is about to run on these, and its results will have no derivative.
  static void note_plan(const std::vector<Tensor*>& operands, const std::vector<Tensor*>& written);

 private:
  bool is_elsewhere() const;
  bool is_cut_off(const Tensor& tensor) const;
  void cut_off_this_thread();
  static std::vector<Workers*>& all();

  const Scope& scope_;
  const Trace& trace_;
  const unsigned long thread_;
  std::unordered_map<unsigned long, uint64_t>
      since_;                             // By worker, the first birth that is cut off.
  std::unordered_set<uint64_t> written_;  // The births of what those have assigned.
  Arrays marks_;
};

}  // namespace frazil::tensor
