// line[p] = line[p % by * times + p / by * sign + add], in place, for long lines.
//
// The units are wide, so each 16-byte column follows the permutation's cycles by itself. The host
// cuts whole cycles into 32 segments, and a block walks them all for a few columns. A segment ends
// on the unit with which another starts, so that one is loaded before the barrier.

// _cuda/cycles.py packs it. Its items are the columns, numbered as in `Job`.
template <int Rank>
struct CycleJob {
  static constexpr int rank = Rank;
  static constexpr u32 split = 0;
  i64 base[2];
  u32 first_block, items;
  Strides<Rank> strides[2];
  Divisor inner, axis[Rank], by;
  int times, sign, add;
  u32 half;  // positions from `half` on lie in the second view
  struct {
    u16 first, count, next;
  } segment[32];
};

template <int Threads, int Items, class J>
__device__ __forceinline__ void follow_cycles(const J& job) {
  constexpr u32 Columns = Threads / 32;
  const u32 item = (blockIdx.x - job.first_block) * Columns + threadIdx.x % Columns;
  const Place<J> place(job, min(item, job.items - 1));
  const i64 column = i64(place.position) * 16;
  const i64 lower = place.start(0, 0) + column, upper = place.start(1, 0) + column;
  const auto address = [&](u32 p) {
    return p < job.half ? lower + p * job.strides[0].step
                        : upper + (p - job.half) * job.strides[1].step;
  };
  const auto segment = job.segment[threadIdx.x / Columns];
  int left = item < job.items ? segment.count : 0;
  u32 last[4], p = segment.first;
  if (left) load<16>(last, address(segment.next));
  __syncthreads();

  if (!left) return;
  i64 to[Items + 1] = {address(p)};
  for (--left; left > 0; left -= Items) {
    u32 words[Items][4];
#pragma unroll
    for (int i = 0; i < Items; ++i) {
      to[i + 1] = to[i];
      if (i >= left) continue;
      const u32 remainder = job.by.peel(p);
      p = remainder * job.times + p * job.sign + job.add;
      load<16>(words[i], to[i + 1] = address(p));
    }
#pragma unroll
    for (int i = 0; i < Items; ++i)
      if (i < left) store<16>(to[i], words[i]);
    to[0] = to[Items];
  }
  store<16>(to[0], last);
}
