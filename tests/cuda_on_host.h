// What CUDA supplies to a kernel, for g++; and a loop over the grid.
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#define __device__
#define __global__
#define __grid_constant__
#define __shared__ static thread_local
#define __launch_bounds__(...)
#define __forceinline__ inline __attribute__((always_inline))

struct alignas(8) uint2 { unsigned x, y; };
struct alignas(16) uint4 { unsigned x, y, z, w; };
static thread_local struct { unsigned x; } threadIdx, blockIdx;

template <class T> __forceinline__ T min(T a, T b) { return a < b ? a : b; }
template <class T> __forceinline__ T max(T a, T b) { return a < b ? b : a; }

__forceinline__ unsigned __umulhi(unsigned a, unsigned b) { return 1ull * a * b >> 32; }

static inline unsigned __byte_perm(unsigned x, unsigned y, unsigned digits) {
  const unsigned long long bytes = 1ull * y << 32 | x;
  return (bytes >> 8 * (digits & 7) & 255) | (bytes >> 8 * (digits >> 4 & 7) & 255) << 8 |
         (bytes >> 8 * (digits >> 8 & 7) & 255) << 16 | (bytes >> 8 * (digits >> 12 & 7)) << 24;
}

// cuda_on_host.py reads this after a launch.
struct Report {
  long long misaligned, outside_shared, missed_barrier, count, room;
  long long (*accesses)[5];  // thread, instruction, is a store, address, bytes
};
static thread_local Report* report;
static thread_local unsigned threads_in_block;

#ifdef TRACE
__attribute__((noinline))
#else
__forceinline__
#endif
static void* touch(long long address, int bytes, bool is_store) {
#ifdef TRACE
  const long long row[] = {1ll * blockIdx.x * threads_in_block + threadIdx.x,
                           (long long)__builtin_return_address(0), is_store, address, bytes};
  if (report->count < report->room) memcpy(report->accesses[report->count], row, sizeof row);
  ++report->count;
#endif
#ifndef __SANITIZE_ADDRESS__
  // A GPU faults here. Under the sanitizers, UBSan reports it with its line instead.
  alignas(32) static char nowhere[32];
  if (address % bytes) return report->misaligned = address, nowhere;
#endif
  return (void*)address;
}

// Every access to global memory is in load() or store(), where V is the type accessed.
#define __cvta_global_to_generic(address) touch(address, sizeof(V), __func__[0] == 's')

// Every access to shared memory is in Shared::at(), which states its bounds. A block finds junk.
static thread_local void* shared_in_block[8];

static void enter_shared(void* memory, size_t size) {
  void** seen = shared_in_block;
  while (*seen && *seen != memory) ++seen;
  if (!*seen) memset(*seen = memory, 0xC3, size);
}

#define __builtin_assume(inside)      \
  enter_shared(this, sizeof *this);   \
  if (!(inside)) report->outside_shared = 1, byte = 0

// Each thread is a fiber that pauses at barriers. Only the first switch to one uses ucontext, which
// makes a system call.
struct Fiber {
  void* resume[5];
  bool waiting;
};
constexpr size_t STACK_BYTES = 32 << 10;
static thread_local Fiber scheduler, fibers[1024];
static thread_local void (*work)();

#define UNWATCHED __attribute__((noinline, no_sanitize("address", "undefined")))
UNWATCHED static void jump(Fiber* to) { __builtin_longjmp(to->resume, 1); }
UNWATCHED static void pass(Fiber* from, Fiber* to) {
  if (!__builtin_setjmp(from->resume)) jump(to);
}
UNWATCHED static void start(ucontext_t* context) {
  if (!__builtin_setjmp(scheduler.resume)) setcontext(context);
}

static void pause_thread(bool at_barrier) {
  fibers[threadIdx.x].waiting = at_barrier;
  pass(&fibers[threadIdx.x], &scheduler);
}
static inline void __syncthreads() { pause_thread(true); }

static void fiber_main() {
  for (;; work()) pause_thread(false);
}

template <class Table>
static int run_grid(void (*kernel)(Table), unsigned blocks, const void* bytes, size_t size,
                    bool falling) {
  if (size != sizeof(Table)) return 1;
  static thread_local Table table;
  static thread_local void (*running)(Table);
  memcpy(&table, bytes, size);
  running = kernel;
  work = [] { running(table); };
  static thread_local bool started;
  for (threadIdx.x = 0; !started && threadIdx.x < threads_in_block; ++threadIdx.x) {
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {malloc(STACK_BYTES), 0, STACK_BYTES};
    makecontext(&context, fiber_main, 0);
    start(&context);
  }
  started = true;
  for (unsigned block = 0; block < blocks; ++block) {
    blockIdx.x = falling ? blocks - 1 - block : block;
    memset(shared_in_block, 0, sizeof shared_in_block);
    for (unsigned waiting = threads_in_block; waiting;) {
      waiting = 0;
      for (unsigned thread = 0; thread < threads_in_block; ++thread) {
        threadIdx.x = falling ? threads_in_block - 1 - thread : thread;
        pass(&scheduler, &fibers[threadIdx.x]);
        waiting += fibers[threadIdx.x].waiting;
      }
      if (waiting % threads_in_block) return started = false, report->missed_barrier = 1, 0;
    }
  }
  return 0;
}

#define LAUNCHER(kernel)                                                                         \
  extern "C" __attribute__((visibility("default"))) int launch(                                  \
      unsigned blocks, unsigned threads, const void* bytes, size_t size, int falling,            \
      Report* out) {                                                                             \
    report = out;                                                                                \
    threads_in_block = threads;                                                                  \
    return run_grid(kernel, blocks, bytes, size, falling);                                       \
  }
