// woven[index] = 0, where a unit is a run of bytes of any length and alignment: the masked cells.
// An item is one aligned 16-byte vector of a run.

template <class Tune, class J>
__device__ __forceinline__ void write_zeros(const J& job) {
  const u32 zeros[4] = {};
#pragma unroll
  for (int i = 0; i < Tune::items; ++i) {
    if (Tune::item(job, i) >= job.items) return;
    const Place<J> place(job, Tune::item(job, i));
    const i64 run = place.woven();
    const int offset = int(16 * place.position) - int(run & 15);
    const int first_byte = max(-offset, 0), end_byte = min(int(job.zeroed_bytes) - offset, 16);
    if (end_byte - first_byte == 16) store<16>(run + offset, zeros);
    else if (end_byte > 0) store_edge<1>(run + offset, zeros, first_byte, end_byte);
  }
}
