// woven[index, way][w] = plane[way][index][w], for each word w of a unit. A word has `Word` bytes.
//
// This is the general kernel, for any strides and any number of ways. The inner items are one
// round, so a warp runs along the woven side. With 16-byte words, it is also the fast kernel for
// wide, aligned units.

template <class Tune, bool Weaving, int Word, class J>
__device__ __forceinline__ void move_words(const J& job) {
  u32 words[Tune::items][(Word + 3) / 4];
  i64 to[Tune::items];
#pragma unroll
  for (int i = 0; i < Tune::items; ++i) {
    const Place<J> place(job, min(Tune::item(job, i), job.items - 1));
    u32 way = place.position;
    const i64 offset = i64(job.items_in_way.peel(way)) * Word;
    const i64 plane = place.plane(way) + offset, woven = place.woven(way) + offset;
    load<Word>(words[i], Weaving ? plane : woven);
    to[i] = Weaving ? woven : plane;
  }
#pragma unroll
  for (int i = 0; i < Tune::items; ++i)
    if (Tune::item(job, i) < job.items) store<Word>(to[i], words[i]);
}

// The same for an exchange, in any layout. The job's first `Sources` planes are the source members,
// and the next `Targets` planes are the target members. An item is one word of each member. If
// there are more targets than sources, the missing sources are zeros.
template <class Tune, int Word, int Sources, int Targets, int... Steps, class J>
__device__ __forceinline__ void exchange_words(const J& job) {
  constexpr int Registers = (Word + 3) / 4, Members = Sources > Targets ? Sources : Targets;
  u32 words[Tune::items][Members * Registers] = {};
#pragma unroll
  for (int i = 0; i < Tune::items; ++i) {
    const Place<J> place(job, min(Tune::item(job, i), job.items - 1));
#pragma unroll
    for (int m = 0; m < Sources; ++m)
      load<Word>(words[i] + m * Registers, place.plane(m) + i64(place.position) * Word);
  }
#pragma unroll
  for (int i = 0; i < Tune::items; ++i) {
    if (Tune::item(job, i) >= job.items) return;
    const Place<J> place(job, Tune::item(job, i));
    Reordering<Steps...>::template apply<Members * Registers>(words[i]);
#pragma unroll
    for (int m = 0; m < Targets; ++m)
      store<Word>(place.plane(Sources + m) + i64(place.position) * Word, words[i] + m * Registers);
  }
}
