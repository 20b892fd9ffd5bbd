// What CUDA supplies to a kernel, for g++; and a loop over the grid.
#include <string.h>

#define __device__
#define __global__
#define __grid_constant__
#define __launch_bounds__(threads)
#define __forceinline__ inline __attribute__((always_inline))

struct alignas(8) uint2 { unsigned x, y; };
struct alignas(16) uint4 { unsigned x, y, z, w; };
static thread_local struct { unsigned x; } threadIdx, blockIdx;

template <class T> __forceinline__ T min(T a, T b) { return a < b ? a : b; }
template <class T> __forceinline__ T max(T a, T b) { return a < b ? b : a; }
template <class T> __forceinline__ T __ldcs(const T* from) { return *from; }
template <class T> __forceinline__ void __stcs(T* to, T value) { *to = value; }

__forceinline__ unsigned __umulhi(unsigned a, unsigned b) { return 1ull * a * b >> 32; }

__forceinline__ unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
  return (1ull * high << 32 | low) >> (shift & 31);
}

static inline unsigned __byte_perm(unsigned x, unsigned y, unsigned digits) {
  const unsigned long long bytes = 1ull * y << 32 | x;
  return (bytes >> 8 * (digits & 7) & 255) | (bytes >> 8 * (digits >> 4 & 7) & 255) << 8 |
         (bytes >> 8 * (digits >> 8 & 7) & 255) << 16 | (bytes >> 8 * (digits >> 12 & 7)) << 24;
}

// cuda_on_host.py reads this after a launch.
struct Report {
  long long misaligned, count, room;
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

template <class Table>
static int run_grid(void (*kernel)(Table), unsigned blocks, const void* bytes, size_t size) {
  if (size != sizeof(Table)) return 1;
  Table table;
  memcpy(&table, bytes, size);
  for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x)
    for (threadIdx.x = 0; threadIdx.x < threads_in_block; ++threadIdx.x) kernel(table);
  return 0;
}

#define LAUNCHER(kernel)                                                                        \
  extern "C" __attribute__((visibility("default"))) int launch(                                 \
      unsigned blocks, unsigned threads, const void* bytes, size_t size, Report* out) {         \
    report = out;                                                                               \
    threads_in_block = threads;                                                                 \
    return run_grid(kernel, blocks, bytes, size);                                               \
  }
