// Keeps a bad index from spoiling a tensor that is written without jit.
//
// A lookup is an operation that checks indices or labels. Those that a new value waits for are run
// before it is assigned. The CPU raises there. A GPU raises later, so its writes select the old
// value while its error flag is set. The caller must hold the graph's lock.
#pragma once

#include "exec/eager.h"

namespace frazil::tensor {

// The pending lookups that these depend on. A run of calls takes time linear in the new nodes.
Arrays pending_lookups(const Arrays& arrays);

// A computed bool: whether the device has met a bad index that is yet to be raised.
Array fault_flag(Device device, Runner runner);

// `updated`, or `old` if the flag is set. It stays pending, and a slice's update stays in place.
Array unless(const Array& flag, const Array& old, const Array& updated);

// Whether `unless` would turn this write in place into a copy of the whole array.
bool is_scattered(const Array& updated);

}  // namespace frazil::tensor
