// Partial stores. A vector is 16 aligned bytes. If a run starts or ends inside a vector, only the
// bytes that belong to the run may be stored.

// Returns words[byte / 4]. Indexing at run time would move the array from registers to local
// memory.
__device__ __forceinline__ u32 word_holding(const u32* words, int byte) {
  return byte < 8 ? (byte < 4 ? words[0] : words[1]) : (byte < 12 ? words[2] : words[3]);
}

// Stores bytes [first, end) of a vector, where first < end and `Grain` divides both.
template <int Grain>
__device__ __forceinline__ void store_edge(i64 vector, const u32* words, int first, int end) {
#pragma unroll
  for (int at = 0; at < 16; at += 4)
    if (first <= at && at + 4 <= end) store<4>(vector + at, words + at / 4);
  // Store the bytes before the first whole word, and those after the last one.
  if constexpr (Grain < 4) {
    const u32 head = word_holding(words, first), tail = word_holding(words, end);
    const u32 first_byte = head >> 8 * (first & 3), first_pair = head >> 16;
    const u32 last_byte = tail >> 8 * (end & 2);
    if (Grain == 1 && first & 1) store<1>(vector + first, &first_byte);
    if ((first + 1) & 2 && (first | 3) < end) store<2>(vector + (first & ~3) + 2, &first_pair);
    if (end & 2 && first <= (end & ~3)) store<2>(vector + (end & ~3), &tail);
    if (Grain == 1 && end & 1) store<1>(vector + end - 1, &last_byte);
  }
}
