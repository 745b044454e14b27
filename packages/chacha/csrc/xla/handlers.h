// The XLA FFI handlers of the one target, `frazil_chacha_draw`.
#pragma once

namespace frazil::chacha {

void* cpu_handler();
void* gpu_handler();

}  // namespace frazil::chacha
