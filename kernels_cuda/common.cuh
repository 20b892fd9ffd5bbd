// What all kernels share: their argument, the flat index, and loads and stores.
//
// _cuda/kernels.py joins this file, the others that a kernel needs, and an entry point into one
// source. Every kernel writes each byte of its output exactly once.

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using i64 = long long;

// Division of a number below 2^31 by multiply and shift.
struct Divisor {
  u32 by, magic, shift;

  // Returns n % by and leaves n / by in n.
  __device__ __forceinline__ u32 peel(u32& n) const {
    const u32 quotient = __umulhi(2 * n, magic) >> shift;
    const u32 remainder = n - quotient * by;
    n = quotient;
    return remainder;
  }
};

// The strides of a view, in bytes. `step` is the stride of the part in a plane, and of the way in a
// woven view.
template <int Rank>
struct Strides {
  i64 step, stride[Rank];
};

// One move, for the kernels that use a flat index. _cuda/flat.py fills it in. Views 0 and 1 are the
// woven parts, and the planes follow.
//
// An item is what a thread loads and stores in one go. Items are numbered in the order (outer
// axes..., part, position). So both halves of a short row fall to one warp, and each sector is
// fetched only once.
template <int Rank, int Planes>
struct FlatJob {
  static constexpr int rank = Rank;
  i64 base[2 + Planes];
  u32 first_block, items;
  Strides<Rank> strides[2 + Planes];
  u32 part_bits;              // 1 if there are two parts, and otherwise 0.
  u32 fill, filled_bytes;     // For a fill: its byte repeated in a word, and a unit's size.
  u32 items_in_block;         // In place, a block's items are whole lines.
  Divisor inner_items;        // Items at one index of the outer axes, in one part.
  Divisor items_in_way;       // How many of the inner items belong to each way.
  Divisor axis_length[Rank];  // The lengths of the outer axes.
};

// A launch's argument.
template <class J, int Capacity>
struct Table {
  J job[Capacity];

  // The job that this block works on. Unused entries have the largest possible first_block.
  __device__ __forceinline__ const J& mine() const {
    int at = 0;
#pragma unroll
    for (int half = 32; half > 0; half /= 2)
      if (half < Capacity && at + half < Capacity && job[at + half].first_block <= blockIdx.x)
        at += half;
    return job[at];
  }
};

// Splits an item's number into its indices on the outer axes, its part, and its position in the
// row.
template <class J>
struct Place {
  const J& job;
  u32 position, part, at[J::rank];

  __device__ __forceinline__ Place(const J& job, u32 item) : job(job) {
    position = job.inner_items.peel(item);
    part = item & job.part_bits;
    item >>= job.part_bits;
#pragma unroll
    for (int d = J::rank - 1; d > 0; --d) at[d] = job.axis_length[d].peel(item);
    at[0] = item;
  }

  __device__ __forceinline__ i64 start(u32 view, u32 steps) const {
    i64 address = job.base[view] + steps * job.strides[view].step;
#pragma unroll
    for (int d = 0; d < J::rank; ++d) address += at[d] * job.strides[view].stride[d];
    return address;
  }

  __device__ __forceinline__ i64 plane(u32 way) const { return start(2 + way, part); }
  __device__ __forceinline__ i64 woven(u32 way = 0) const { return start(part, way); }
};

// A thread takes `Items` items, `Threads` apart, and loads them all before it stores any. That
// keeps enough bytes in flight, while each access of a warp stays on consecutive addresses.
template <int Threads, int Items, bool InPlace>
struct Tuning {
  static constexpr int threads = Threads, items = Items;

  // The number of this thread's item `i`. It is at least job.items if there is no such item.
  template <class J>
  static __device__ __forceinline__ u32 item(const J& job, int i) {
    const u32 block = blockIdx.x - job.first_block, in_block = i * Threads + threadIdx.x;
    if constexpr (InPlace)
      return in_block < job.items_in_block ? block * job.items_in_block + in_block : job.items;
    else return block * Items * Threads + in_block;
  }

  static __device__ __forceinline__ void wait_until_all_loaded() {
    if constexpr (InPlace) __syncthreads();
  }
};

struct alignas(32) Vector32 {
  uint4 low, high;
};

// The type that moves `Bytes` bytes in one instruction.
template <int Bytes> struct Vector;
template <> struct Vector<1> { using type = u8; };
template <> struct Vector<2> { using type = u16; };
template <> struct Vector<4> { using type = u32; };
template <> struct Vector<8> { using type = uint2; };
template <> struct Vector<16> { using type = uint4; };
template <> struct Vector<32> { using type = Vector32; };

// Reads `Bytes` bytes into registers, `Access` at a time. The address is a multiple of `Access`.
template <int Bytes, int Access = Bytes>
__device__ __forceinline__ void load(u32* words, i64 address) {
  using V = typename Vector<Access>::type;
#pragma unroll
  for (int at = 0; at < Bytes; at += Access) {
    const V value = *static_cast<const V*>(__cvta_global_to_generic(address + at));
    if constexpr (Access < 4) *words = value;
    else memcpy(words + at / 4, &value, Access);
  }
}

template <int Bytes, int Access = Bytes>
__device__ __forceinline__ void store(i64 address, const u32* words) {
  using V = typename Vector<Access>::type;
#pragma unroll
  for (int at = 0; at < Bytes; at += Access) {
    V value;
    if constexpr (Access < 4) value = static_cast<V>(*words);
    else memcpy(&value, words + at / 4, Access);
    *static_cast<V*>(__cvta_global_to_generic(address + at)) = value;
  }
}

// A block's shared memory. The tests add a bounds check to `at`. Stating the bounds with
// __builtin_assume would give no better code, and NVRTC would take up to twice as long.
template <int Bytes>
struct Shared {
  alignas(16) u8 bytes[Bytes];

  template <class T>
  __device__ __forceinline__ T& at(u32 byte) {
    return *reinterpret_cast<T*>(bytes + byte);
  }
};
