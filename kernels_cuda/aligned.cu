// woven[k * Ways + way] = plane[way][k], in units of `Unit` bytes, where every row is aligned.
// An item is `Plane` bytes of each plane and the woven bytes that they make, `Access` at a time.
// Threads past the end load the last item again, so that the loads need no branch.

// Where an item is several chunks, a thread's own stores would lie apart, and each would fill half
// of its sectors. So the block deals its chunks out again. An address of 0 is no item.
template <int Threads, int Bytes>
__device__ __forceinline__ void store_together(i64 to, const u32* words) {
  constexpr int Chunks = Bytes / 16;
  __shared__ Shared<Threads * Bytes> chunks;
  __shared__ Shared<Threads * 8> addresses;
  addresses.template at<i64>(8 * threadIdx.x) = to;
#pragma unroll
  for (int k = 0; k < Chunks; ++k)
    chunks.template at<uint4>(Bytes * threadIdx.x + 16 * k) = {words[4 * k], words[4 * k + 1],
                                                               words[4 * k + 2], words[4 * k + 3]};
  __syncthreads();
#pragma unroll
  for (int k = 0; k < Chunks; ++k) {
    const u32 mine = k * Threads + threadIdx.x;
    const i64 item = addresses.template at<i64>(mine / Chunks * 8);
    const uint4 chunk = chunks.template at<uint4>(16 * mine);
    const u32 value[] = {chunk.x, chunk.y, chunk.z, chunk.w};
    if (item) store<16>(item + mine % Chunks * 16, value);
  }
  __syncthreads();
}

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
    const bool wanted = Tune::item(job, i) < job.items;
    if constexpr (Bytes > Access) store_together<Tune::threads, Bytes>(wanted ? to[i] : 0, woven);
    else if (wanted) store<Bytes>(to[i], woven);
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
