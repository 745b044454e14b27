// LU and triangular solves of small real matrices, for which a call of LAPACK costs more than the
// arithmetic. The matrices are as in kernel/linalg.h.
#pragma once

#include "kernel/linalg.h"

namespace frazil::tensor::linalg {

// As getrf on the matrix `a`, with pivots that count from 1. False declines.
bool try_small_lu(const Factoring& work, void* a, int* pivots);

// Solves the systems from `begin` to `end`. False declines.
bool try_small_substitution(const Substitution& work, int64_t begin, int64_t end);

}  // namespace frazil::tensor::linalg
