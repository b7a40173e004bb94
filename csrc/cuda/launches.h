// What the binding needs from the code that nvcc compiles.
#pragma once

#include <utility>

#include "../common/arguments.h"

namespace absacap::cuda {

// Null for an unknown name. A kernel returns once its launches are queued on the argument "stream".
Kernel find_kernel(std::string_view name);

// The CUDA release of this build, and the newest that the driver supports or 0. Each is 1000·major + 10·minor.
std::pair<int, int> versions();

}  // namespace absacap::cuda
