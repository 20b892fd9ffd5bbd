// line[p] = line[p % modulus * remainder_factor + p / modulus * quotient_factor + addend], in place.
//
// The units are wide, so each 16-byte column can follow the permutation's cycles by itself. The
// host cuts whole cycles into 32 segments, and a block walks all of them for a few columns. The
// last unit that a segment reads is the first that another overwrites, so it is loaded before the
// barrier.

// Part of a cycle: `length` places from `first` on. The last of them takes the unit from `next`.
struct Segment {
  u16 first, length, next;
};

// _cuda/cycles.py fills it in. Its items are the columns, numbered as in `FlatJob`.
template <int Rank>
struct CycleJob {
  static constexpr int rank = Rank;
  static constexpr u32 part_bits = 0;
  i64 base[2];
  u32 first_block, items;
  Strides<Rank> strides[2];
  Divisor inner_items, axis_length[Rank], modulus;
  int remainder_factor, quotient_factor, addend;
  u32 first_view_length;  // Places from this one on lie in the second view.
  Segment segment[32];
};

template <int Threads, int Items, class J>
__device__ __forceinline__ void follow_cycles(const J& job) {
  constexpr u32 Columns = Threads / 32;
  const u32 item = (blockIdx.x - job.first_block) * Columns + threadIdx.x % Columns;
  const Place<J> place(job, min(item, job.items - 1));
  const i64 column = i64(place.position) * 16;
  const i64 lower = place.start(0, 0) + column, upper = place.start(1, 0) + column;
  const auto address = [&](u32 p) {
    return p < job.first_view_length ? lower + p * job.strides[0].step
                                     : upper + (p - job.first_view_length) * job.strides[1].step;
  };
  const Segment segment = job.segment[threadIdx.x / Columns];
  int left = item < job.items ? segment.length : 0;
  u32 last[4], p = segment.first;
  if (left) load<16>(last, address(segment.next));
  __syncthreads();

  if (!left) return;
  // Each unit that is loaded goes to the place before it in the cycle.
  i64 to[Items + 1] = {address(p)};
  for (--left; left > 0; left -= Items) {
    u32 words[Items][4];
#pragma unroll
    for (int i = 0; i < Items; ++i) {
      to[i + 1] = to[i];
      if (i >= left) continue;
      const u32 remainder = job.modulus.peel(p);
      p = remainder * job.remainder_factor + p * job.quotient_factor + job.addend;
      load<16>(words[i], to[i + 1] = address(p));
    }
#pragma unroll
    for (int i = 0; i < Items; ++i)
      if (i < left) store<16>(to[i], words[i]);
    to[0] = to[Items];
  }
  store<16>(to[0], last);
}
