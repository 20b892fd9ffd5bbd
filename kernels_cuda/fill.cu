// woven[index] = fill, for masked cells and for padding.
//
// A unit is a run of bytes of any length and alignment, and an item is one aligned 16-byte vector
// of it.

template <class Tune, class J>
__device__ __forceinline__ void write_fill(const J& job) {
  const u32 words[4] = {job.fill, job.fill, job.fill, job.fill};
#pragma unroll
  for (int i = 0; i < Tune::items; ++i) {
    if (Tune::item(job, i) >= job.items) return;
    const Place<J> place(job, Tune::item(job, i));
    const i64 run = place.woven();
    const int offset = int(16 * place.position) - int(run & 15);
    const int first_byte = max(-offset, 0), end_byte = min(int(job.filled_bytes) - offset, 16);
    if (end_byte - first_byte == 16) store<16>(run + offset, words);
    else if (end_byte > 0) store_edge<1>(run + offset, words, first_byte, end_byte);
  }
}
