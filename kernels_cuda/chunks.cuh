// Rows that start anywhere. An item is one aligned 16-byte chunk of a row being written; its bytes
// come from aligned loads that are shifted into place. Rows are at least 4 bytes long.
// `Grain` (1, 2 or 4) divides every address and row length, and spares the shifts finer than it.

// Drops the first `count` bytes of `words`, where count <= Most and is a multiple of Grain.
// Registers cannot be indexed at run time, so this selects on one bit of the count at a time.
template <int Most, int Grain, int N>
__device__ __forceinline__ void drop(u32 (&words)[N], u32 count) {
#pragma unroll
  for (int skip = 4; skip > 0; skip /= 2)
#pragma unroll
    for (int i = 0; i < N; ++i)  // a fixed count: with any other, the array goes to the stack
      if (i + skip < N && 4 * skip <= Most && 4 * skip >= Grain)
        words[i] = count & 4 * skip ? words[i + skip] : words[i];
  if constexpr (Most > 0 && Grain < 4) {
#pragma unroll
    for (int i = 0; i < N; ++i)
      words[i] = __funnelshift_r(words[i], words[i + 1 < N ? i + 1 : i], 8 * count);
  }
}

// `Bytes` bytes at an address that is a multiple of `Grain`, read `Access` aligned bytes at a time.
template <int Bytes, int Access, int Grain>
struct Window {
  static constexpr int slack = Grain < Access ? Access - Grain : 0;
  static constexpr int loaded = (Bytes + slack + Access - 1) / Access * Access;
  u32 words[loaded / 4];
  i64 address;

  __device__ __forceinline__ i64 start() const { return slack ? address & -Access : address; }

  template <class J>
  __device__ __forceinline__ bool inside(const J& job, u32 view) const {
    const i64 offset = start() - job.base[view];
    return offset >= job.strides[view].low && offset <= job.strides[view].high - loaded;
  }

  __device__ __forceinline__ void fetch() { load<loaded, Access>(words, start()); }
  __device__ __forceinline__ void align() { drop<slack, Grain>(words, u32(address) % Access); }
};

// The group of `Size` bytes that an offset of -16 or more falls in, and how far into it.
template <int Size>
struct Group {
  int index;
  u32 phase;

  __device__ __forceinline__ explicit Group(int offset)
      : index(int(u32(offset + 16 * Size) / Size) - 16), phase(u32(offset + 16 * Size) % Size) {}
};

__device__ __forceinline__ u32 word_holding(const u32* words, int byte) {
  return byte < 8 ? (byte < 4 ? words[0] : words[1]) : (byte < 12 ? words[2] : words[3]);
}

// Stores bytes [from, to) of a chunk: whole words, then at most two pieces at each end.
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
    if ((from + 1) & 2) store<2>(chunk + (from & ~3) + 2, &first_pair);
    if (to & 2) store<2>(chunk + (to & ~3), &tail);
    if (Grain == 1 && to & 1) store<1>(chunk + to - 1, &last_byte);
  }
}

// The loop of every chunk kernel. A Source says where a chunk's bytes come from:
//   target(place, chunk)  the address of the row being written, and the chunk's number in it
//   aim(place, offset)    find the loads for 16 bytes of that row; false if they leave the operand
//   fetch(), finish(out)  issue those loads; later, make the chunk from them
//   byte(place, offset)   the address of one byte, for the few chunks at the ends of an operand
template <class Tune, int Grain, class Source, class J>
__device__ __forceinline__ void fill_chunks(const J& job) {
  Source source[Tune::items];
  i64 chunk[Tune::items];
  int offset[Tune::items];
  bool fetched[Tune::items];
  const int bytes = job.run;
#pragma unroll
  for (int i = 0; i < Tune::items; ++i) {
    const Place<J> place(job, min(Tune::item(job, i), job.items - 1));
    u32 number;
    const i64 row = source[i].target(place, number);
    offset[i] = int(16 * number) - int(row & 15);
    chunk[i] = row + offset[i];
    const bool wanted = Tune::item(job, i) < job.items && offset[i] < bytes;
    fetched[i] = source[i].aim(place, offset[i]) && wanted;
    if (fetched[i]) {
      source[i].fetch();
    } else if (wanted) {
#pragma unroll 1
      for (int at = max(offset[i], 0); at < min(offset[i] + 16, bytes); ++at) {
        u32 value;
        load<1>(&value, source[i].byte(place, at));
        store<1>(row + at, &value);
      }
    }
  }
#pragma unroll
  for (int i = 0; i < Tune::items; ++i) {
    if (!fetched[i]) continue;
    u32 words[4];
    source[i].finish(words);
    const int from = max(-offset[i], 0), to = min(bytes - offset[i], 16);
    if (to - from == 16) store<16, 16, Tune::streaming>(chunk[i], words);
    else store_edge<Grain>(chunk[i], words, from, to);
  }
}
