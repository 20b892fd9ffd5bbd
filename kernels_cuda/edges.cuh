// A chunk is 16 aligned bytes. Where a run starts or ends inside one, only its own are stored.

// Registers cannot be indexed at run time.
__device__ __forceinline__ u32 word_holding(const u32* words, int byte) {
  return byte < 8 ? (byte < 4 ? words[0] : words[1]) : (byte < 12 ? words[2] : words[3]);
}

// Stores bytes [from, to) of a chunk, where from < to and `Grain` divides both.
template <int Grain>
__device__ __forceinline__ void store_edge(i64 chunk, const u32* words, int from, int to) {
#pragma unroll
  for (int at = 0; at < 16; at += 4)
    if (from <= at && at + 4 <= to) store<4>(chunk + at, words + at / 4);
  if constexpr (Grain < 4) {
    const u32 head = word_holding(words, from), tail = word_holding(words, to);
    const u32 first_byte = head >> 8 * (from & 3), first_pair = head >> 16;
    const u32 last_byte = tail >> 8 * (to & 2);
    if (Grain == 1 && from & 1) store<1>(chunk + from, &first_byte);
    if ((from + 1) & 2 && (from | 3) < to) store<2>(chunk + (from & ~3) + 2, &first_pair);
    if (to & 2 && from <= (to & ~3)) store<2>(chunk + (to & ~3), &tail);
    if (Grain == 1 && to & 1) store<1>(chunk + to - 1, &last_byte);
  }
}
