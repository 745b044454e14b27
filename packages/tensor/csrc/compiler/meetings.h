// Places the collectives of a plan, and makes a step all or nothing across the ranks of a job.
//
// The ranks meet before each collective. One that fails goes to its next meeting in each group all
// the same, and says so; the others then fail too, before any has written its state.
#pragma once

#include "compiler/flat.h"

namespace frazil::tensor {

// Moves each collective up to where its input is made. See overlap.cpp.
void start_collectives_early(Flat& flat);

// Adds a meeting after the last lookup, for each group whose last collective comes before that.
void meet_after_lookups(Flat& flat);

// For a handler of the exception that a step has thrown: tells the groups that it and the later
// steps would have met.
void abandon_meetings(const Schedule& schedule, const Step& failed);

}  // namespace frazil::tensor
