// Lets harness/server.cpp serve the CUDA kernels. Each call runs in both thread orders, which must give the same bits.
//
// The int64 tensor "launches" receives their number. A tensor NAME comes with the integer NAME.misalignment, its
// address modulo 16, which the kernel's copy then has too. The integer "shared_bytes" is the device's limit.
#include <sanitizer/asan_interface.h>

#include <memory>
#include <vector>

#include "cuda/launches.h"
#include "cuda_runtime.h"

namespace absacap {
namespace {

constexpr Index kStream = 0x57;

struct Given {
  Argument argument;
  Index bytes = 0, misalignment = 0;
};

Given describe(const Arguments& in, const Argument& argument) {
  const std::string misalignment = std::string(argument.name) + ".misalignment";
  if (!in.has(misalignment)) return {argument};
  const Type type = argument.type;
  const Index element_bytes = type == Type::int64 ? 8 : type == Type::boolean ? 1 : type == Type::float32 ? 4 : 2;
  return {argument, argument.integer * element_bytes, in.integer(misalignment)};
}

// Runs the kernel on its own copies of the tensors, each of which ends where its allocation does.
struct Outcome {
  std::vector<std::unique_ptr<char[]>> allocations;
  std::vector<Argument> list{{"stream", Type::integer, kStream}};

  Outcome(Kernel kernel, const std::vector<Given>& given, int shared_bytes, bool descending) {
    for (const auto& [argument, bytes, misalignment] : given) {
      list.push_back(argument);
      if (!bytes) continue;
      char* const start = allocations.emplace_back(new char[misalignment + bytes]).get();
      list.back().data = std::memcpy(start + misalignment, argument.data, bytes);
      __asan_poison_memory_region(start, misalignment);
    }
    emulator::run = {descending, reinterpret_cast<cudaStream_t>(kStream), shared_bytes};
    Arguments arguments(list.data(), static_cast<Index>(list.size()), 1);
    kernel(arguments);
  }
};

Kernel chosen;

void run_in_both_orders(const Arguments& in) {
  Index* const launches = in.indices("launches", {1});
  std::vector<Given> given;
  for (const Argument& argument : in) given.push_back(describe(in, argument));
  const int shared_bytes = in.size("shared_bytes");
  const Outcome ascending(chosen, given, shared_bytes, false), descending(chosen, given, shared_bytes, true);
  *launches = emulator::run.launches;
  for (std::size_t n = 0; n < given.size(); ++n) {
    if (!given[n].bytes) continue;
    const void* const found = ascending.list[n + 1].data;
    if (std::memcmp(found, descending.list[n + 1].data, given[n].bytes)) {
      throw std::runtime_error("a race: " + std::string(given[n].argument.name) + " depends on the order of threads");
    }
    std::memcpy(given[n].argument.data, found, given[n].bytes);
  }
}

}  // namespace

namespace baseline {
Kernel find_kernel(std::string_view name) { return (chosen = cuda::find_kernel(name)) ? run_in_both_orders : nullptr; }
}  // namespace baseline

}  // namespace absacap
