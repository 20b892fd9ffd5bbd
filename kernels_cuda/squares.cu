// target[index] = source[index], for elements narrower than a word: bytes, pairs of bytes, and
// packed elements such as nibbles.
//
// A block moves one tile, whose sides are powers of two. So a position in the tile is a binary
// number, and the loads and the stores each divide its index bits in their own way. Some bits
// select within one access, some select among a thread's accesses, and the rest select the thread.
// _cuda/thread_layout.py chooses them. To transpose 128 by 128 bytes, 4 at a time:
//
//                 in one access     a thread's accesses    the threads, lanes first
//     loading     column 0-1        row 0-1, 5-6           column 2-6, row 2-4
//     storing     row 0-1           column 3-6             row 2-6, column 0-2
//
// Each thread has then loaded squares of 4 by 4 bytes, which it transposes in its registers. That
// makes whole words of the target, so only words pass through shared memory. If the loads and the
// stores give the same index bits to the threads, shared memory is not used at all. Everything is
// loaded before anything is stored, so a tile that holds whole lines can be moved in place.
//
// If elements change their width, the wider side has *spare* index bits, which are not part of the
// tile. To narrow, a thread makes the spare bits select its highest registers, and drops those. To
// widen, it adds registers of zeros just before it stores.

// Up to 5 select a thread's access or register, and 10 select the thread.
constexpr int MostIndexBits = 15;

// A position in a tile. `indices` tests it against the ends of all axes at once: it has a bit field
// for each axis that may end inside the tile. A field starts at such a value that it overflows into
// the *guard* bit above it when the axis ends. With 5 of 8 rows left, for example, it starts at 3.
// If the source is padded, each of its ends has a field too, which only the loads advance.
struct Cursor {
  i64 address;
  u32 indices;
};

// `offset` and `indices` hold what each index bit adds to a `Cursor`. The bits that select an
// access come first, and then those that select a thread. Offsets have 64 bits, since rows may lie
// gigabytes apart.
struct SquareSide {
  i64 offset[MostIndexBits];
  u32 indices[MostIndexBits];
  u32 in_shared[MostIndexBits];  // What each bit of (register, thread) XORs into a shared address.
  u32 last_indices;              // What `indices` gains from a thread's first access to its last.
  int view_bit;                  // The index bit that selects the side's second view, or -1.
};

struct SquareAxis {
  i64 source_stride, target_stride;  // From one tile to the next.
  Divisor tiles;
  u32 last_indices;  // The starting value of this axis's field in the last tile.
};

// _cuda/squares.py fills it in. Each side has half of the views.
template <int Rank, int Views>
struct SquareJob {
  static constexpr int rank = Rank, views_on_side = Views / 2;
  i64 base[Views];
  u32 first_block, first_indices, guards;
  u32 fill;  // The word that a load past the end of a padded source gives.
  u32 skew;  // Each step along axis 0 rotates the tiles along axis 1 by this many.
  SquareAxis axis[Rank];
  SquareSide source, target;
};

__device__ constexpr int log2_of(int n) { return n > 1 ? 1 + log2_of(n / 2) : 0; }

// Calls `visit(k, sum)` for each k below 2^Bits. `sum` is `first` after `take_step` has been
// applied for each bit that is set in k. Each sum costs one step, from that of k without its lowest
// set bit.
template <int Bits, class Sum, class Take, class Visit>
__device__ __forceinline__ void for_each_sum(Sum first, Take take_step, Visit visit) {
  Sum sums[1 << Bits];
#pragma unroll
  for (int k = 0; k < 1 << Bits; ++k) {
    const int lowest = k & -k;
    // With a conditional expression here, NVRTC 13.0 and older never finish compiling.
    if (k == 0) sums[k] = first;
    else sums[k] = take_step(sums[k - lowest], log2_of(lowest));
    visit(k, sums[k]);
  }
}

// One side's accesses: their width, the registers that they fill, and how those are reordered.
template <int Bytes, int Registers, class Steps>
struct Accesses {
  static constexpr int bytes = Bytes, registers = Registers;
  static __device__ __forceinline__ void reorder(u32* words) {
    Steps::template apply<Registers>(words);
  }
};

// One thread's loads, or its stores. `Words` of its registers belong to the tile. `Offset` must
// hold the distance between any two threads' accesses. It is an int if that is enough, which saves
// a tenth of the kernel's instructions.
template <int Threads, int Words, class Side, class Offset, class J>
struct Share {
  static constexpr int Access = Side::bytes, accesses = 4 * Side::registers / Access;
  static constexpr int thread_bits = log2_of(Threads);
  static constexpr int access_bits = log2_of(accesses), register_bits = log2_of(Words);
  const SquareSide& side;
  const u32 guards;
  const i64 between_views;
  Cursor first;
  u32 first_in_shared = 0;

  __device__ __forceinline__ Share(const SquareSide& side, const i64* base, u32 guards, Cursor tile)
      : side(side),
        guards(guards),
        between_views(base[J::views_on_side - 1] - base[0]),
        first{base[0] + tile.address, tile.indices} {
    Offset offset = 0;
#pragma unroll
    for (int d = 0; d < thread_bits; ++d) {
      const int bit = threadIdx.x >> d & 1;
      offset += bit * Offset(side.offset[access_bits + d]);
      first.indices += bit * side.indices[access_bits + d];
      first_in_shared ^= bit * side.in_shared[register_bits + d];
    }
    first.address += offset;
    const int view_bit = side.view_bit - access_bits;
    if (view_bit >= 0 && threadIdx.x >> view_bit & 1) first.address += between_views;
  }

  __device__ __forceinline__ i64 stride(int d) const {
    return side.offset[d] + (d == side.view_bit ? between_views : 0);
  }

  // Calls `visit(k, address, is_inside)` for each access. Most threads have none past the end of an
  // axis, and need only add strides.
  template <class Visit>
  __device__ __forceinline__ void for_each_access(Visit visit) const {
    if (!((first.indices + side.last_indices) & guards))
      return for_each_sum<access_bits>(
          first.address, [&](i64 at, int d) { return at + stride(d); },
          [&](int k, i64 at) { visit(k, at, true); });
    for_each_sum<access_bits>(
        first,
        [&](Cursor at, int d) {
          return Cursor{at.address + stride(d), at.indices + side.indices[d]};
        },
        [&](int k, Cursor at) { visit(k, at.address, !(at.indices & guards)); });
  }

  template <class Visit>
  __device__ __forceinline__ void for_each_in_shared(Visit visit) const {
    const auto take_step = [&](u32 at, int d) { return at ^ side.in_shared[d]; };
    for_each_sum<register_bits>(first_in_shared, take_step, visit);
  }

  __device__ __forceinline__ void load_all(u32* words, u32 fill) const {
    u32 narrow[accesses];
    if constexpr (Access < 4) fill >>= 32 - 8 * Access;
    for_each_access([&](int k, i64 address, bool is_inside) {
      u32* to = Access < 4 ? narrow + k : words + k * Access / 4;
#pragma unroll
      for (int at = 0; at < Access; at += 4) to[at / 4] = fill;
      if (is_inside) load<Access>(to, address);
    });
    if constexpr (Access < 4) {  // NVRTC 12.2 needs these braces around the pragma.
#pragma unroll
      for (int k = 0; k < accesses; ++k) {
        const int word = k * Access / 4, shift = k * Access % 4 * 8;
        words[word] = shift ? words[word] + (narrow[k] << shift) : narrow[k];
      }
    }
  }

  __device__ __forceinline__ void store_all(const u32* words) const {
    for_each_access([&](int k, i64 address, bool is_inside) {
      const u32* word = words + k * Access / 4;
      const u32 narrow = *word >> k * Access % 4 * 8;
      if (is_inside) store<Access>(address, Access < 4 ? &narrow : word);
    });
  }
};

template <int Threads, int Words, class Loads, class Stores, bool ThroughShared, class Offset,
          class J>
__device__ __forceinline__ void move_squares(const J& job) {
  u32 block = blockIdx.x - job.first_block, indices = job.first_indices, tile = 0;
  i64 source_offset = 0, target_offset = 0;
#pragma unroll
  for (int d = 0; d < J::rank; ++d) {
    const SquareAxis& axis = job.axis[d];
    u32 skewed = tile * job.skew;
    tile = axis.tiles.peel(block);
    if (d == 1) tile = axis.tiles.peel(skewed += tile);
    source_offset += tile * axis.source_stride;
    target_offset += tile * axis.target_stride;
    indices += tile + 1 == axis.tiles.by ? axis.last_indices : 0;
  }

  u32 words[Loads::registers > Stores::registers ? Loads::registers : Stores::registers] = {};
  const Share<Threads, Words, Loads, Offset, J> source(job.source, job.base, job.guards,
                                                       {source_offset, indices});
  source.load_all(words, job.fill);
  const Share<Threads, Words, Stores, Offset, J> target(job.target, job.base + J::views_on_side,
                                                        job.guards, {target_offset, indices});
  Loads::reorder(words);
  if constexpr (ThroughShared) {
    __shared__ Shared<4 * Words * Threads> shared;
    source.for_each_in_shared([&](int k, u32 at) { shared.template at<u32>(at) = words[k]; });
    __syncthreads();
    target.for_each_in_shared([&](int k, u32 at) { words[k] = shared.template at<u32>(at); });
  } else {
    __syncthreads();  // In place, another thread may still have to load what this one overwrites.
  }
  Stores::reorder(words);
  target.store_all(words);
}
