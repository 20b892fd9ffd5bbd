// A GPU's part in a launch: the loop over the grid, barriers, and a watch on each access.
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#include "cuda_on_host.h"

// As `_Run` in cuda_on_host.py.
struct Run {
  void (*run_thread)(const void* table);
  const void* table;
  long long blocks, threads;
  bool falling;
  long long (*trace)[5];  // thread, instruction, is a store, address, bytes
  long long trace_room;
  long long access_count, misaligned_address;
  bool outside_shared, missed_barrier;
};

// Each thread is a fiber that pauses at barriers. Only the first switch to one uses ucontext, which
// makes a system call.
struct Fiber {
  void* resume[5];
  void* stack;
  bool started, waiting;
};

constexpr size_t STACK_BYTES = 128 << 10;
static __thread Run* run;
static __thread Fiber scheduler, fibers[1024];
static __thread void* shared_in_block[8];

// Another fiber overwrites every register, which the compiler would not see in these functions.
#define SWITCHES __attribute__((noipa))

SWITCHES static void jump(Fiber* to) { __builtin_longjmp(to->resume, 1); }

SWITCHES static void pass(Fiber* from, Fiber* to) {
  if (!__builtin_setjmp(from->resume)) jump(to);
}

static void pause_thread(bool at_barrier) {
  fibers[threadIdx.x].waiting = at_barrier;
  pass(&fibers[threadIdx.x], &scheduler);
}

static void fiber_main() {
  for (;; run->run_thread(run->table)) pause_thread(false);
}

SWITCHES static void start(Fiber* fiber) {
  if (!fiber->stack) fiber->stack = malloc(STACK_BYTES);
  fiber->started = true;
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {fiber->stack, 0, STACK_BYTES};
  makecontext(&context, fiber_main, 0);
  if (!__builtin_setjmp(scheduler.resume)) setcontext(&context);
}

// Returns how many threads then wait at a barrier.
static unsigned run_to_next_barrier() {
  unsigned waiting = 0;
  for (unsigned thread = 0; thread < run->threads; ++thread) {
    threadIdx.x = run->falling ? run->threads - 1 - thread : thread;
    Fiber* fiber = &fibers[threadIdx.x];
    if (!fiber->started) start(fiber);
    pass(&scheduler, fiber);
    if (fiber->waiting) ++waiting;
  }
  return waiting;
}

extern "C" __global__ void run_grid(Run* given) {
  run = given;
  for (unsigned block = 0; block < run->blocks; ++block) {
    blockIdx.x = run->falling ? run->blocks - 1 - block : block;
    memset(shared_in_block, 0, sizeof shared_in_block);
    while (unsigned waiting = run_to_next_barrier()) {
      if (waiting == run->threads) continue;
      run->missed_barrier = true;
      for (Fiber& fiber : fibers) fiber.started = false;  // some are stuck within the kernel
      return;
    }
  }
}

namespace cuda_on_host {

__thread Index threadIdx, blockIdx;

unsigned __umulhi(unsigned a, unsigned b) { return 1ull * a * b >> 32; }

unsigned __byte_perm(unsigned x, unsigned y, unsigned digits) {
  const unsigned long long bytes = 1ull * y << 32 | x;
  return (bytes >> 8 * (digits & 7) & 255) | (bytes >> 8 * (digits >> 4 & 7) & 255) << 8 |
         (bytes >> 8 * (digits >> 8 & 7) & 255) << 16 | (bytes >> 8 * (digits >> 12 & 7)) << 24;
}

void __syncthreads() { pause_thread(true); }

void* touch_global(long long address, int bytes, bool is_store) {
  if (run->access_count < run->trace_room) {
    const long long row[] = {blockIdx.x * run->threads + threadIdx.x,
                             (long long)__builtin_return_address(0), is_store, address, bytes};
    memcpy(run->trace[run->access_count], row, sizeof row);
  }
  ++run->access_count;
  if (address % bytes == 0) return (void*)address;
  alignas(32) static char nowhere[32];
  run->misaligned_address = address;  // where a GPU would fault
  return nowhere;
}

// A block finds junk in its shared memory.
bool touch_shared(void* memory, size_t size, bool is_inside) {
  void** seen = shared_in_block;
  while (*seen && *seen != memory) ++seen;
  if (!*seen) memset(*seen = memory, 0xC3, size);
  if (!is_inside) run->outside_shared = true;
  return is_inside;
}

}  // namespace cuda_on_host
