// Lets harness/server.cpp serve the CUDA kernels. Each call runs in both thread orders, which must give the same bits.
//
// A call is an int64 tensor that receives the number of launches, the number of arguments, and each argument after
// its `Type`. A tensor also comes after its address modulo 16, which the kernel's copy then has too.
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

Given read(Arguments& in) {
  const Type type = static_cast<Type>(in.integer());
  if (type == Type::none) return {};
  if (type == Type::integer) return {{type, in.integer()}};
  if (type == Type::real) return {{type, 0, in.real()}};
  const Index misalignment = in.integer(), count = in.peek_elements();
  const auto tensor = [&](const void* data, Index element_bytes) {
    return Given{{type, count, 0, const_cast<void*>(data)}, count * element_bytes, misalignment};
  };
  if (type == Type::int64) return tensor(in.indices({count}), 8);
  if (type == Type::boolean) return tensor(in.mask({count}), 1);
  const Array array = in.array({count});
  return tensor(array.data, array.element_bytes());
}

// Runs the kernel on its own copies of the tensors, each of which ends where its allocation does.
struct Outcome {
  std::vector<std::unique_ptr<char[]>> allocations;
  std::vector<Argument> list{{Type::integer, kStream}};

  Outcome(Kernel kernel, const std::vector<Given>& given, bool descending) {
    for (const auto& [argument, bytes, misalignment] : given) {
      list.push_back(argument);
      if (!bytes) continue;
      char* const start = allocations.emplace_back(new char[misalignment + bytes]).get();
      list.back().data = std::memcpy(start + misalignment, argument.data, bytes);
      __asan_poison_memory_region(start, misalignment);
    }
    emulator::run = {descending, reinterpret_cast<cudaStream_t>(kStream)};
    Arguments arguments(list.data(), static_cast<Index>(list.size()), 1);
    kernel(arguments);
  }
};

Kernel chosen;

void run_in_both_orders(Arguments& in) {
  Index* const launches = const_cast<Index*>(in.indices({1}));
  std::vector<Given> given(in.size());
  for (Given& one : given) one = read(in);
  const Outcome ascending(chosen, given, false), descending(chosen, given, true);
  *launches = emulator::run.launches;
  for (std::size_t n = 0; n < given.size(); ++n) {
    if (!given[n].bytes) continue;
    const void* const found = ascending.list[n + 1].data;
    if (std::memcmp(found, descending.list[n + 1].data, given[n].bytes)) {
      throw std::runtime_error("a race: argument " + std::to_string(n) + " depends on the order of threads");
    }
    std::memcpy(given[n].argument.data, found, given[n].bytes);
  }
}

}  // namespace

namespace baseline {
Kernel find_kernel(std::string_view name) { return (chosen = cuda::find_kernel(name)) ? run_in_both_orders : nullptr; }
}  // namespace baseline

}  // namespace absacap
