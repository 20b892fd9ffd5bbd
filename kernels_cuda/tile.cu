// target[index] = source[index], where the two sides are contiguous along different axes.
//
// A block moves one tile: equal slices, spaced along one axis so that all are aligned alike. On
// each side a slice is some runs of adjacent bytes, and a thread has one chunk of one run. The
// source's chunks go into shared memory as they are; after a barrier, each chunk of the target is
// gathered from there, a `Word` at a time. Addresses are worked out once for all slices.
// A slice is loaded before it is stored, so one that holds whole lines can be moved in place.

// Division of a thread's number, which is below 1024.
struct SmallDivisor {
  u32 by : 11, magic : 21;

  __device__ __forceinline__ u32 peel(u32& n) const {
    const u32 before = n;
    n = n * u32(magic) >> 20;
    return before - n * by;
  }
};

template <int Rank>
struct TileSide {
  SmallDivisor chunks;        // in a run
  SmallDivisor across[Rank];  // a slice's extent on each axis, or 1 on those that a run covers
  Divisor shrink;             // `step` times its axis's weight
  u16 weight[Rank];           // a run's bytes for each index that is left on an axis
  u16 run;                    // its bytes in a whole slice
  u8 picks[Rank];             // 1 for the axis that picks the view
  u8 first, last;             // of the side's views
};

// _cuda/tile.py packs it.
template <int Rank, int Views>
struct TileJob {
  static constexpr int rank = Rank;
  i64 base[Views];
  u32 first_block, along;  // the axis of the slices
  struct {
    i64 low, high, stride[Rank];  // loads stay in [base + low, base + high)
  } view[Views];
  u32 step, extent;         // on that axis: between slices, and of one
  Divisor turns;            // so many tiles take turns in the gaps between slices
  Divisor tiles[Rank - 1];  // on each axis, with those that take turns counted as one
  u32 length[Rank], span[Rank];  // of the move, and of a tile
  // Word w of a target run lies w * carry[0] + sum(w / size[k] * carry[k + 1]) past its first.
  u32 reciprocal[3];
  short carry[4];
  u16 pitch[Rank];  // in shared memory
  u8 slices;        // in a tile
  u8 ragged;        // whether source runs start inside chunks
  u8 padding;       // after every 128 bytes, which spreads a warp's gather over the banks
  TileSide<Rank> source, target;

  __device__ __forceinline__ u32 padded(u32 byte) const { return byte + byte / 128 * padding; }
};

// This thread's chunk on one side.
template <class J>
struct Chunk {
  i64 address, advance;   // in the first slice, and from each to the next
  int offset;             // from the start of its run
  int from, usual, last;  // the run has bytes [from, usual) of it; in the last slice, [from, last)
  int slices;             // that have any
  u32 view, held = 0;     // `held` is where a target run starts in shared memory

  __device__ __forceinline__ Chunk(const J& job, const TileSide<J::rank>& side, const u32* origin) {
    u32 rest = threadIdx.x, at[J::rank];
    const u32 number = side.chunks.peel(rest);
    view = side.first;
#pragma unroll
    for (int d = 0; d < J::rank; ++d) {
      const u32 index = side.across[d].peel(rest);
      held += index * job.pitch[d];
      at[d] = origin[d] + index;
      view += at[d] * side.picks[d];
    }
    view = min(view, u32(side.last));

    address = job.base[view];
    int run = rest ? 0 : side.run, left = 0;
#pragma unroll
    for (int d = 0; d < J::rank; ++d) {
      address += at[d] * job.view[view].stride[d];
      const int room = min(int(job.length[d] - at[d]), int(job.span[d])) * side.weight[d];
      left = d == job.along ? room : left;
      run = min(run, room);
    }
    advance = job.step * job.view[view].stride[job.along];
    offset = int(16 * number) - int(address & 15);
    address += offset;
    from = max(-offset, 0), usual = min(run - offset, 16);
    u32 further = max(left - offset - from - 1, 0);
    last = min(int(side.shrink.peel(further)) + from + 1, usual);
    slices = from < usual ? further + 1 : 0;
  }

  __device__ __forceinline__ int to(int slice) const { return slice + 1 < slices ? usual : last; }
};

// The source's side: `Held` slices at a time, through registers into shared memory.
template <int Held, u32 Slice, class J>
struct Reader : Chunk<J> {
  using Chunk<J>::address, Chunk<J>::advance, Chunk<J>::slices;
  u32 words[Held][4], mine;  // `mine` is their place in shared memory
  int begin, end;  // the slices whose chunk lies wholly inside the operand

  __device__ __forceinline__ Reader(const J& job, const u32* origin)
      : Chunk<J>(job, job.source, origin), mine(job.padded(16 * threadIdx.x)) {
    const i64 low = job.base[this->view] + job.view[this->view].low;
    const i64 high = job.base[this->view] + job.view[this->view].high - 16;
    const i64 final = address + (slices - 1) * advance;
    begin = address < low || address > high;
    end = final >= low && final <= high ? slices : advance ? slices - 1 : 0;
  }

  // These work on places [at, at + Count) of those held, which are slices from `first + at` on.
  template <int Count>
  __device__ __forceinline__ void fetch(int first, int at) {
#pragma unroll
    for (int i = at; i < at + Count; ++i)
      if (begin <= first + i && first + i < end)
        load<16>(words[i], address + (first + i) * advance);
  }

  template <int Count>
  __device__ __forceinline__ void keep(Shared<Held * Slice>& tile, int first, int at) const {
#pragma unroll
    for (int k = 4 * at; k < 4 * (at + Count); ++k)  // junk, where nothing was fetched
      tile.template at<u32>(mine + k / 4 * Slice + k % 4 * 4) = words[k / 4][k % 4];
    if (!begin && end == slices) return;
#pragma unroll 1
    for (int slice = first + at; slice < min(first + at + Count, slices); ++slice)
#pragma unroll 1
      for (int k = this->from; (slice < begin || slice >= end) && k < this->to(slice); ++k) {
        u32 byte;
        load<1>(&byte, address + slice * advance + k);
        tile.template at<u8>(mine + (slice - first) * Slice + k) = byte;
      }
  }
};

// The target's side.
template <int Held, u32 Slice, int Word, class J>
struct Writer : Chunk<J> {
  static constexpr int Words = 16 / Word;
  u32 place[Words];  // of each word in shared memory
  int whole;         // the slices in which all of the chunk is the run's

  template <class Leads>
  __device__ __forceinline__ Writer(const J& job, const u32* origin, Leads& leads)
      : Chunk<J>(job, job.target, origin) {
    whole = this->usual - this->from < 16 ? 0 : this->slices - (this->last < 16);
    u32 index[Words];
#pragma unroll
    for (int i = 0; i < Words; ++i) {
      index[i] = min(u32(this->offset + i * Word) / Word, job.target.run / Word - 1u);
      place[i] = this->held + index[i] * job.carry[0];
    }
#pragma unroll 1
    for (int k = 0; k < 3 && job.reciprocal[k]; ++k)
#pragma unroll
      for (int i = 0; i < Words; ++i)
        place[i] += __umulhi(index[i], job.reciprocal[k]) * job.carry[k + 1];
    if (job.ragged)
#pragma unroll
      for (int i = 0; i < Words; ++i) place[i] += leads.template at<u8>(place[i] / 16);
#pragma unroll
    for (int i = 0; i < Words; ++i) place[i] = job.padded(place[i]);
  }

  template <int Count>
  __device__ __forceinline__ void write(Shared<Held * Slice>& tile, int first, int at) const {
    if (first + at >= this->slices) return;
#pragma unroll
    for (int i = at; i < at + Count; ++i) {
      u32 words[4];
#pragma unroll
      for (int k = 0; k < 16; k += Word) {
        const u32 word = tile.template at<typename Vector<Word>::type>(place[k / Word] + i * Slice);
        words[k / 4] = k % 4 ? words[k / 4] + (word << k % 4 * 8) : word;
      }
      const int slice = first + i;
      const i64 address = this->address + slice * this->advance;
      if (slice < whole) store<16>(address, words);
      else if (slice < this->slices) store_edge<Word>(address, words, this->from, this->to(slice));
    }
  }
};

// With `Once`, the tile has no more than `Held` slices, and all are loaded before any is stored.
template <int Threads, int Held, bool Once, int Word, class J>
__device__ __forceinline__ void move_tile(const J& job) {
  constexpr u32 Slice = 16 * Threads / 128 * (128 + 28);  // with the most padding
  __shared__ Shared<Held * Slice> tile;
  __shared__ Shared<Threads> leads;  // for each source chunk, how far into one its run starts

  u32 block = blockIdx.x - job.first_block, origin[J::rank];
  const u32 turn = job.turns.peel(block) * job.extent;
#pragma unroll
  for (int d = 0; d < J::rank; ++d)
    origin[d] = (d + 1 < J::rank ? job.tiles[d].peel(block) : block) * job.span[d] +
                (d == job.along ? turn : 0);

  Reader<Held, Slice, J> reader(job, origin);
  reader.template fetch<Held>(0, 0);
  leads.template at<u8>(threadIdx.x) = -reader.offset & 15;
  if (Once) reader.template keep<Held>(tile, 0, 0);  // which frees its registers for the writer
  __syncthreads();
  const Writer<Held, Slice, Word, J> writer(job, origin, leads);
  if (Once) return writer.template write<Held>(tile, 0, 0);

  // The halves of shared memory take turns, so the barrier of each also guards the other.
  constexpr int Half = Held / 2;
  for (int first = 0; first < job.slices; first += Held)
#pragma unroll
    for (int at = 0; at < Held; at += Half) {
      reader.template keep<Half>(tile, first, at);
      reader.template fetch<Half>(first + Held, at);
      __syncthreads();
      writer.template write<Half>(tile, first, at);
    }
}
