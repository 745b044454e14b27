#include "xla/handlers.h"

frazil::fft::Handlers frazil::fft::cuda_handlers() { return {}; }
