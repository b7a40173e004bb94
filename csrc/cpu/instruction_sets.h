// The builds of kernels.cpp that this processor can run.
#pragma once

#include <vector>

#include "../common/arguments.h"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

namespace absacap {

namespace baseline {
Kernel find_kernel(std::string_view name);
}
namespace avx2 {
Kernel find_kernel(std::string_view name);
}
namespace avx512 {
Kernel find_kernel(std::string_view name);
}

struct InstructionSet {
  std::string_view name;
  KernelFinder find_kernel;
};

// The widest is last.
inline std::vector<InstructionSet> supported_instruction_sets() {
#if defined(__x86_64__)
  std::vector<InstructionSet> sets{{"baseline", baseline::find_kernel}};
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  const bool f16c = __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);  // clang has no builtin name for it
  if (!(f16c && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))) return sets;
  sets.push_back({"avx2", avx2::find_kernel});
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq")) {
    sets.push_back({"avx512", avx512::find_kernel});
  }
  return sets;
#elif defined(__aarch64__)
  return {{"neon", baseline::find_kernel}};
#else
  return {{"baseline", baseline::find_kernel}};
#endif
}

}  // namespace absacap
