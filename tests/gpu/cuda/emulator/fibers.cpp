// Runs a grid on one CPU thread, a block at a time, with a fiber for each of the block's threads.
//
// The schedule is as unfair as CUDA allows: a lane runs until it must wait, and a warp runs all the way to the next
// barrier before another starts. So a missing barrier gives a wrong result in at least one of the two orders.
// This file is built without sanitizers, whose hooks would take the switch between stacks for a fault.
#include <sanitizer/asan_interface.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <cstdio>
#include <cstdlib>
#include <map>

#include "cuda_runtime.h"

// A caller must assume nothing about which registers such a function leaves alone.
#define OPAQUE __attribute__((noinline, noipa))

constexpr int kWarp = 32, kMostThreads = 1024;
constexpr std::size_t kDefaultSharedBytes = 48 * 1024, kMostSharedBytes = 99 * 1024;  // those of sm_86
constexpr std::size_t kStackBytes = 256 * 1024;

dim3 threadIdx, blockIdx, blockDim;
emulator::Run emulator::run;

namespace absacap::cuda {
alignas(16) float shared_memory[kMostSharedBytes];  // what a launch did not ask for is poisoned
}

namespace {

using Resumption = void* [5];  // the compiler's own setjmp, as swapcontext makes a system call on each switch
enum class Wait { shuffle, barrier, exit };

struct Fiber {
  Resumption resumption;
  bool started = false;
  Wait wait;
  int line, partner;
  float sent, received;
};

Fiber fibers[kMostThreads];
Resumption scheduler;
const std::function<void()>* thread_body;
bool any_predicate, barrier_result;
std::map<void*, std::size_t> shared_allowances;

void require(bool holds, const char* otherwise) {
  if (holds) return;
  std::fprintf(stderr, "block %u: %s\n", blockIdx.x, otherwise);
  std::abort();
}

OPAQUE void jump(Resumption to) { __builtin_longjmp(to, 1); }

OPAQUE void suspend(Wait wait, int line) {
  Fiber& fiber = fibers[threadIdx.x];
  fiber.wait = wait, fiber.line = line;
  if (!__builtin_setjmp(fiber.resumption)) jump(scheduler);
}

void serve_blocks() {
  for (;;) {
    (*thread_body)();
    suspend(Wait::exit, 0);
  }
}

OPAQUE void start_fiber() {
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_size = kStackBytes;
  context.uc_stack.ss_sp = mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  require(context.uc_stack.ss_sp != MAP_FAILED, "no memory for a stack");
  makecontext(&context, serve_blocks, 0);
  setcontext(&context);
}

OPAQUE void resume(int thread) {
  threadIdx.x = thread;
  if (__builtin_setjmp(scheduler)) return;
  Fiber& fiber = fibers[threadIdx.x];
  if (fiber.started) jump(fiber.resumption);
  fiber.started = true;
  start_fiber();
}

unsigned ordered(unsigned index, unsigned count) { return emulator::run.descending ? count - 1 - index : index; }

bool wait_together(const Fiber* group, int count) {
  for (int n = 1; n < count; ++n) {
    if (group[n].wait != group[0].wait || group[n].line != group[0].line) return false;
  }
  return true;
}

// Until it reaches a barrier or its end.
void run_warp(int first) {
  Fiber* const lanes = fibers + first;
  for (;;) {
    for (int lane = 0; lane < kWarp; ++lane) resume(first + ordered(lane, kWarp));
    require(wait_together(lanes, kWarp), "the lanes of a warp diverge at a shuffle or barrier");
    if (lanes[0].wait != Wait::shuffle) return;
    for (int lane = 0; lane < kWarp; ++lane) lanes[lane].received = lanes[lanes[lane].partner].sent;
  }
}

void run_block() {
  const int warps = blockDim.x / kWarp;
  do {
    any_predicate = false;
    for (int warp = 0; warp < warps; ++warp) run_warp(ordered(warp, warps) * kWarp);
    require(wait_together(fibers, blockDim.x), "the warps of a block diverge at a barrier");
    barrier_result = any_predicate;
  } while (fibers[0].wait == Wait::barrier);
}

}  // namespace

int __syncthreads_or(int predicate, int line) {
  any_predicate |= predicate != 0;
  suspend(Wait::barrier, line);
  return barrier_result;
}

float __shfl_xor_sync(unsigned mask, float value, int bits, int line) {
  require(mask == 0xffffffff && bits > 0 && bits < kWarp, "only shuffles of a whole warp are emulated");
  Fiber& fiber = fibers[threadIdx.x];
  fiber.sent = value, fiber.partner = threadIdx.x % kWarp ^ bits;
  suspend(Wait::shuffle, line);
  return fiber.received;
}

cudaError_t emulator::allow_shared_bytes(void* kernel, int bytes) {
  if (bytes > run.shared_bytes || static_cast<std::size_t>(bytes) > kMostSharedBytes) return cudaErrorInvalidValue;
  shared_allowances[kernel] = bytes;
  return cudaSuccess;
}

cudaError_t emulator::launch(const cudaLaunchConfig_t& config, void* kernel, const std::function<void()>& thread) {
  using absacap::cuda::shared_memory;
  const unsigned blocks = config.gridDim.x, threads = config.blockDim.x;
  const std::size_t bytes = config.dynamicSmemBytes;
  const std::size_t allowed = shared_allowances.try_emplace(kernel, kDefaultSharedBytes).first->second;
  if (!blocks || !threads || threads > kMostThreads || bytes > allowed) return cudaErrorInvalidValue;
  require(threads % kWarp == 0, "only whole warps are emulated");
  require(config.stream == run.stream, "launched on another stream than the caller's");

  ++run.launches;
  blockDim.x = threads, thread_body = &thread;
  __asan_poison_memory_region(shared_memory, sizeof shared_memory);
  __asan_unpoison_memory_region(shared_memory, bytes);
  for (unsigned block = 0; block < blocks; ++block) {
    blockIdx.x = ordered(block, blocks);
    std::memset(shared_memory, 0xff, bytes);  // NaN
    run_block();
  }
  return cudaSuccess;
}
