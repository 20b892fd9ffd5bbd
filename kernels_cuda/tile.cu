// target[index] = source[index], where the two sides are contiguous along different axes.
//
// A block moves one tile, which is a row of equal slices. One slice of a three-way weave:
//
//     source: 3 runs            shared memory                   target: 1 run
//     ..a0 a1|a2 a3 a4 a5|      ..a0 a1|a2 a3 a4 a5|            |a0 b0 c0 a1|b1 c1 a2 b2|
//     |b0 b1 b2 b3|b4 b5..  ->  |b0 b1 b2 b3|b4 b5..  barrier   |c2 a3 b3 c3|a4 b4 c4 a5|
//     |c0 c1 c2 c3|c4 c5..      |c0 c1 c2 c3|c4 c5..    ->      |b5 c5..
//
// A run is a stretch of adjacent bytes, and the bars cut it into vectors of 16 aligned bytes. Each
// thread has one vector on each side. It copies its source vector into shared memory as it is,
// including any bytes outside the run (..). After the barrier it gathers its target vector from
// there, `Word` bytes at a time, and stores it.
//
// A tile's slices are spaced so that they all have the same alignment, and so a thread computes its
// addresses only once. A slice is loaded before it is stored, so one that holds whole lines can be
// moved in place.

// Shared memory has a row of 32 banks for every 128 bytes. To avoid bank conflicts, a job leaves up
// to 7 banks unused after each row.
constexpr u32 BankRowBytes = 128, MostBankPadding = 28;

// Divides a thread's index, which is below 1024, with a single multiplication.
struct SmallDivisor {
  u32 packed;  // The divisor in the low 11 bits, and 2^20 / divisor above them.

  // Returns n % divisor and leaves n / divisor in n.
  __device__ __forceinline__ u32 peel(u32& n) const {
    const u32 before = n;
    n = n * (packed >> 11) >> 20;
    return before - n * (packed & 2047);
  }
};

// How a slice is made of runs, on the source's side or on the target's.
template <int Rank>
struct TileSide {
  SmallDivisor vectors_in_run;
  SmallDivisor runs_along[Rank];  // The number of runs along each axis of a slice.
  Divisor bytes_per_slice_step;   // `slice_step` times `bytes_per_index[slice_axis]`.
  u16 bytes_per_index[Rank];      // A run's length is at most this times the indices left on an axis.
  u16 run_bytes;                  // A run's length, unless the end of the move cuts it short.
  u8 selects_view[Rank];          // 1 for the axis that selects the view, such as the way.
  u8 first_view, last_view;
};

template <int Rank>
struct TileView {
  i64 low, high;  // Loads must stay within [base + low, base + high).
  i64 stride[Rank];
};

// _cuda/tile.py fills it in.
template <int Rank, int Views>
struct TileJob {
  static constexpr int rank = Rank;
  i64 base[Views];
  u32 first_block;
  u32 slice_axis;  // The axis along which a tile's slices lie.
  TileView<Rank> view[Views];
  u32 slice_step, slice_extent;   // On that axis, the distance between slices and the length of one.
  Divisor staggered_tiles;        // This many tiles fill the gaps between each other's slices.
  Divisor tiles_along[Rank - 1];  // Tiles along each axis, with staggered ones counted as one.
  u32 move_length[Rank], tile_length[Rank];
  // A target run covers up to four axes. In shared memory, its word w lies this far past its first:
  // w * gather_carry[0] + sum(w / (the words in its first k + 1 axes) * gather_carry[k + 1]).
  u32 gather_reciprocal[3];  // 2^32 divided by those counts of words, or 0 past the run's last axis.
  short gather_carry[4];
  u16 shared_stride[Rank];
  u8 slice_count;       // The number of slices in a tile.
  u8 source_unaligned;  // Whether a source run may start inside a vector.
  u8 bank_padding;      // The unused bytes after each row of banks.
  TileSide<Rank> source, target;

  __device__ __forceinline__ u32 padded(u32 byte) const {
    return byte + byte / BankRowBytes * bank_padding;
  }
};

// The bytes of a thread's vector that belong to its run. The last slice may have fewer.
template <class Integer>
struct UsedBytes {
  Integer first_byte, end_byte, end_byte_in_last_slice;
  Integer slice_count;  // The number of slices in which the vector has any such bytes.

  __device__ __forceinline__ int end_in(int slice) const {
    return slice + 1 < slice_count ? end_byte : end_byte_in_last_slice;
  }
};

// This thread's vector on one side.
template <class J>
struct ThreadVector {
  i64 address, slice_stride;  // Its address in the first slice, and the distance to the next.
  int offset_in_run;          // It is negative if the run starts inside the vector.
  UsedBytes<int> used;
  u32 view, run_in_shared = 0;  // `run_in_shared` is where a target run starts in shared memory.

  __device__ __forceinline__ ThreadVector(const J& job, const TileSide<J::rank>& side,
                                          const u32* tile_origin) {
    u32 thread = threadIdx.x, run_origin[J::rank];
    const u32 vector_in_run = side.vectors_in_run.peel(thread);
    view = side.first_view;
#pragma unroll
    for (int d = 0; d < J::rank; ++d) {
      const u32 index = side.runs_along[d].peel(thread);
      run_in_shared += index * job.shared_stride[d];
      run_origin[d] = tile_origin[d] + index;
      view += run_origin[d] * side.selects_view[d];
    }
    view = min(view, u32(side.last_view));

    // If the thread's index is not used up, the slice has no vector for this thread.
    int run_bytes = thread ? 0 : side.run_bytes, bytes_left_on_slice_axis = 0;
    address = job.base[view];
#pragma unroll
    for (int d = 0; d < J::rank; ++d) {
      address += run_origin[d] * job.view[view].stride[d];
      const int indices_left = min(int(job.move_length[d] - run_origin[d]), int(job.tile_length[d]));
      const int bytes_left = indices_left * side.bytes_per_index[d];
      bytes_left_on_slice_axis = d == job.slice_axis ? bytes_left : bytes_left_on_slice_axis;
      run_bytes = min(run_bytes, bytes_left);
    }
    slice_stride = job.slice_step * job.view[view].stride[job.slice_axis];
    offset_in_run = int(16 * vector_in_run) - int(address & 15);
    address += offset_in_run;
    // Otherwise the compiler keeps the terms of these sums, and spills registers for them.
    asm("" : "+l"(address), "+l"(slice_stride));

    used.first_byte = max(-offset_in_run, 0);
    used.end_byte = min(run_bytes - offset_in_run, 16);
    // Say that the slices cut a row of 70 bytes into runs of 32, and that it starts 4 bytes into a
    // vector. Each run then lies in three vectors, and so has three threads:
    //
    //                 thread 0    thread 1    thread 2
    //     slice 0     0-11        12-27       28-31
    //     slice 1     32-43       44-59       60-63
    //     slice 2     64-69
    //
    // Thread 0 has 69 bytes of the row after its first. Divided by 32, that is 2 later slices, and
    // in the last of them its first byte and 5 more. Thread 1 has 57: 1 later slice, which is whole.
    u32 later_slices = max(bytes_left_on_slice_axis - offset_in_run - used.first_byte - 1, 0);
    const int bytes_in_last_slice = side.bytes_per_slice_step.peel(later_slices) + 1;
    used.end_byte_in_last_slice = min(used.first_byte + bytes_in_last_slice, used.end_byte);
    used.slice_count = used.first_byte < used.end_byte ? later_slices + 1 : 0;
  }
};

// The loads. Shared memory and each thread's registers both have `Held` slots for slices.
template <int Threads, int Held, u32 SliceBytes, class J>
struct Reader : ThreadVector<J> {
  using ThreadVector<J>::address, ThreadVector<J>::slice_stride, ThreadVector<J>::used;
  u32 words[Held][4];
  u32 place;  // The vector's offset within a slot of shared memory.
  // In slices [first_whole, end_whole), the vector lies wholly inside the operand. At the operand's
  // two ends it may not, and is then read a byte at a time. That is rare, so the copy of `used`
  // that it needs is kept in `edges`, in shared memory, to save registers.
  int first_whole, end_whole;
  bool has_edge;
  Shared<4 * Threads>& edges;

  __device__ __forceinline__ Reader(const J& job, const u32* tile_origin, Shared<4 * Threads>& edges)
      : ThreadVector<J>(job, job.source, tile_origin),
        place(job.padded(16 * threadIdx.x)),
        edges(edges) {
    const i64 lowest = job.base[this->view] + job.view[this->view].low;
    const i64 highest = job.base[this->view] + job.view[this->view].high - 16;
    const i64 last = address + (used.slice_count - 1) * slice_stride;
    first_whole = address < lowest || address > highest ? 1 : 0;
    if (lowest <= last && last <= highest) end_whole = used.slice_count;
    else end_whole = slice_stride ? used.slice_count - 1 : 0;
    has_edge = first_whole > 0 || end_whole != used.slice_count;
    if (has_edge)
      edge() = {u8(used.first_byte), u8(used.end_byte), u8(used.end_byte_in_last_slice),
                u8(used.slice_count)};
  }

  __device__ __forceinline__ UsedBytes<u8>& edge() const {
    return edges.template at<UsedBytes<u8>>(4 * threadIdx.x);
  }

  // These work on `Count` slots from `slot` on. Slot 0 is for slice `first_slice`.
  template <int Count>
  __device__ __forceinline__ void load_registers(int first_slice, int slot) {
#pragma unroll
    for (int i = slot; i < slot + Count; ++i)
      if (first_whole <= first_slice + i && first_slice + i < end_whole)
        load<16>(words[i], address + (first_slice + i) * slice_stride);
  }

  template <int Count>
  __device__ __forceinline__ void fill_shared(Shared<Held * SliceBytes>& tile, int first_slice,
                                              int slot) const {
#pragma unroll
    for (int k = 4 * slot; k < 4 * (slot + Count); ++k)  // A slot that was not loaded holds junk.
      tile.template at<u32>(place + k / 4 * SliceBytes + k % 4 * 4) = words[k / 4][k % 4];
    if (!has_edge) return;
    const UsedBytes<u8> bytes = edge();
    const int end_slice = min(first_slice + slot + Count, int(bytes.slice_count));
#pragma unroll 1
    for (int slice = first_slice + slot; slice < end_slice; ++slice) {
      if (first_whole <= slice && slice < end_whole) continue;
#pragma unroll 1
      for (int k = bytes.first_byte; k < bytes.end_in(slice); ++k) {
        u32 byte;
        load<1>(&byte, address + slice * slice_stride + k);
        tile.template at<u8>(place + (slice - first_slice) * SliceBytes + k) = byte;
      }
    }
  }
};

// The stores.
template <int Threads, int Held, u32 SliceBytes, int Word, class J>
struct Writer : ThreadVector<J> {
  using ThreadVector<J>::used;
  static constexpr int Words = 16 / Word;
  u32 place[Words];  // The offset of each word within a slot of shared memory.
  int end_whole;     // In the slices before this one, the whole vector belongs to the run.

  __device__ __forceinline__ Writer(const J& job, const u32* tile_origin,
                                    Shared<Threads>& misalignments)
      : ThreadVector<J>(job, job.target, tile_origin) {
    if (used.end_byte - used.first_byte < 16) end_whole = 0;
    else end_whole = used.slice_count - (used.end_byte_in_last_slice < 16 ? 1 : 0);
    u32 word_in_run[Words];
#pragma unroll
    for (int i = 0; i < Words; ++i) {
      const u32 last_word = job.target.run_bytes / Word - 1u;
      word_in_run[i] = min(u32(this->offset_in_run + i * Word) / Word, last_word);
      place[i] = this->run_in_shared + word_in_run[i] * job.gather_carry[0];
    }
#pragma unroll 1
    for (int k = 0; k < 3 && job.gather_reciprocal[k]; ++k)
#pragma unroll
      for (int i = 0; i < Words; ++i)
        place[i] += __umulhi(word_in_run[i], job.gather_reciprocal[k]) * job.gather_carry[k + 1];
    if (job.source_unaligned)
#pragma unroll
      for (int i = 0; i < Words; ++i) place[i] += misalignments.template at<u8>(place[i] / 16);
#pragma unroll
    for (int i = 0; i < Words; ++i) place[i] = job.padded(place[i]);
  }

  template <int Count>
  __device__ __forceinline__ void gather_and_store(Shared<Held * SliceBytes>& tile, int first_slice,
                                                   int slot) const {
    if (first_slice + slot >= used.slice_count) return;
#pragma unroll
    for (int i = slot; i < slot + Count; ++i) {
      u32 words[4];
#pragma unroll
      for (int k = 0; k < 16; k += Word) {
        using W = typename Vector<Word>::type;
        const u32 word = tile.template at<W>(place[k / Word] + i * SliceBytes);
        words[k / 4] = k % 4 ? words[k / 4] + (word << k % 4 * 8) : word;
      }
      const int slice = first_slice + i;
      const i64 address = this->address + slice * this->slice_stride;
      if (slice < end_whole) store<16>(address, words);
      else if (slice < used.slice_count)
        store_edge<Word>(address, words, used.first_byte, used.end_in(slice));
    }
  }
};

// With `AllAtOnce`, the tile has no more than `Held` slices, and all are loaded before any is stored.
template <int Threads, int Held, bool AllAtOnce, int Word, class J>
__device__ __forceinline__ void move_tile(const J& job) {
  constexpr u32 BankRows = 16 * Threads / BankRowBytes;  // A slice has a vector for each thread.
  constexpr u32 SliceBytes = BankRows * (BankRowBytes + MostBankPadding);
  __shared__ Shared<Held * SliceBytes> tile;
  __shared__ Shared<Threads> misalignments;  // For each source vector, how far its run is misaligned.
  __shared__ Shared<4 * Threads> edges;

  u32 block = blockIdx.x - job.first_block, tile_origin[J::rank];
  const u32 stagger = job.staggered_tiles.peel(block) * job.slice_extent;
#pragma unroll
  for (int d = 0; d < J::rank; ++d) {
    const u32 index = d + 1 < J::rank ? job.tiles_along[d].peel(block) : block;
    tile_origin[d] = index * job.tile_length[d] + (d == job.slice_axis ? stagger : 0);
  }

  Reader<Threads, Held, SliceBytes, J> reader(job, tile_origin, edges);
  reader.template load_registers<Held>(0, 0);
  misalignments.template at<u8>(threadIdx.x) = -reader.offset_in_run & 15;
  if (AllAtOnce) reader.template fill_shared<Held>(tile, 0, 0);  // This frees registers for the writer.
  __syncthreads();
  const Writer<Threads, Held, SliceBytes, Word, J> writer(job, tile_origin, misalignments);
  if (AllAtOnce) return writer.template gather_and_store<Held>(tile, 0, 0);

  // Double buffering: one half of the slots is filled while the other may still be read, so the
  // barrier of each half also guards the other.
  constexpr int Half = Held / 2;
  for (int first_slice = 0; first_slice < job.slice_count; first_slice += Held)
#pragma unroll
    for (int slot = 0; slot < Held; slot += Half) {
      reader.template fill_shared<Half>(tile, first_slice, slot);
      reader.template load_registers<Half>(first_slice + Held, slot);
      __syncthreads();
      writer.template gather_and_store<Half>(tile, first_slice, slot);
    }
}
