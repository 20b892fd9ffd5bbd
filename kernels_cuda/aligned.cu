// woven[k * Ways + way] = plane[way][k], in units of `Unit` bytes, where every row is aligned.
// An item is `Plane` bytes of each plane and the woven bytes that they make, `Access` at a time.
// Threads past the end load the last item again, so that the loads need no branch.

template <class Tune, int Unit, int Ways, int Plane, int Access, class J>
__device__ __forceinline__ void weave_aligned(const J& job) {
  constexpr int Bytes = Ways * Plane;
  u32 planes[Tune::items][Bytes / 4];
  i64 to[Tune::items];
#pragma unroll
  for (int i = 0; i < Tune::items; ++i) {
    const Place<J> place(job, min(Tune::item(job, i), job.items - 1));
    to[i] = place.woven() + i64(place.position) * Bytes;
#pragma unroll
    for (int way = 0; way < Ways; ++way)
      load<Plane>(planes[i] + way * Plane / 4, place.plane(way) + i64(place.position) * Plane);
  }
  Tune::all_loaded();
#pragma unroll
  for (int i = 0; i < Tune::items; ++i) {
    u32 woven[Bytes / 4];
    permute<WeaveOrder<Unit, Ways, Plane>, Bytes>(woven, planes[i]);
    if (Tune::item(job, i) < job.items) store<Bytes, Access>(to[i], woven);
  }
}

template <class Tune, int Unit, int Ways, int Plane, int Access, class J>
__device__ __forceinline__ void unweave_aligned(const J& job) {
  constexpr int Bytes = Ways * Plane;
  u32 woven[Tune::items][Bytes / 4];
  i64 to[Tune::items][Ways];
#pragma unroll
  for (int i = 0; i < Tune::items; ++i) {
    const Place<J> place(job, min(Tune::item(job, i), job.items - 1));
    load<Bytes, Access>(woven[i], place.woven() + i64(place.position) * Bytes);
#pragma unroll
    for (int way = 0; way < Ways; ++way)
      to[i][way] = place.plane(way) + i64(place.position) * Plane;
  }
  Tune::all_loaded();
#pragma unroll
  for (int i = 0; i < Tune::items; ++i) {
    u32 planes[Bytes / 4];
    permute<UnweaveOrder<Unit, Ways, Plane>, Bytes>(planes, woven[i]);
#pragma unroll
    for (int way = 0; way < Ways; ++way)
      if (Tune::item(job, i) < job.items) store<Plane>(to[i][way], planes + way * Plane / 4);
  }
}
