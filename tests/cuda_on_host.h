// What CUDA supplies to a kernel, for g++. A thousand kernels are compiled with this, so it includes
// nothing, and all that they can share is in cuda_on_host.cpp.

#define __device__
#define __global__ __attribute__((visibility("default")))
#define __grid_constant__
#define __shared__ static thread_local
#define __launch_bounds__(...)
#define __forceinline__ inline
#define memcpy __builtin_memcpy

struct alignas(8) uint2 { unsigned x, y; };
struct alignas(16) uint4 { unsigned x, y, z, w; };

template <class T> T min(T a, T b) { return a < b ? a : b; }
template <class T> T max(T a, T b) { return a < b ? b : a; }

#pragma GCC visibility push(default)
namespace cuda_on_host {

struct Index { unsigned x; };
extern __thread Index threadIdx, blockIdx;

unsigned __umulhi(unsigned a, unsigned b);
unsigned __byte_perm(unsigned x, unsigned y, unsigned digits);
void __syncthreads();

void* touch_global(long long address, int bytes, bool is_store);
bool touch_shared(void* memory, unsigned long size, bool is_inside);

}  // namespace cuda_on_host
#pragma GCC visibility pop
using namespace cuda_on_host;

// Every access to global memory is in load() or store(), where V is the type accessed.
#define __cvta_global_to_generic(address) touch_global(address, sizeof(V), __func__[0] == 's')

// Every access to shared memory is in Shared::at(), where cuda_on_host.py puts this check.
#define CHECK_SHARED \
  if (!touch_shared(this, Bytes, byte <= Bytes - sizeof(T) && byte % sizeof(T) == 0)) byte = 0;

template <class Table> Table table_of(void (*kernel)(Table));

// What cuda_on_host.py looks up in a kernel's library.
#define ENTRY(kernel)                                                                   \
  using KernelTable = decltype(table_of(kernel));                                       \
  extern "C" __global__ const int table_bytes = sizeof(KernelTable);                    \
  extern "C" __global__ void run_thread(const KernelTable* table) { kernel(*table); }
