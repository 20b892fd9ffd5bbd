// woven[k * Ways + way] = plane[way][k], in units of `Unit` bytes, where every row is aligned.
//
// A thread's item is `Plane` bytes of each way. It permutes them in registers, and accesses the
// woven side `Access` bytes at a time. Threads past the end load the last item again, so that the
// loads need no branch.

// Stores items that are several 16-byte vectors long. If each thread stored its own item, a warp's
// stores would be strided, and each would fill only half of its sectors. So the block passes the
// vectors through shared memory, and neighbouring threads store neighbouring vectors. A thread with
// no item passes 0 for `to`.
template <int Threads, int Bytes>
__device__ __forceinline__ void store_together(i64 to, const u32* words) {
  constexpr int Vectors = Bytes / 16;
  __shared__ Shared<Threads * Bytes> vectors;
  __shared__ Shared<Threads * 8> addresses;
  addresses.template at<i64>(8 * threadIdx.x) = to;
#pragma unroll
  for (int k = 0; k < Vectors; ++k)
    vectors.template at<uint4>(Bytes * threadIdx.x + 16 * k) = {words[4 * k], words[4 * k + 1],
                                                                words[4 * k + 2], words[4 * k + 3]};
  __syncthreads();
#pragma unroll
  for (int k = 0; k < Vectors; ++k) {
    const u32 mine = k * Threads + threadIdx.x;
    const i64 item = addresses.template at<i64>(mine / Vectors * 8);
    const uint4 vector = vectors.template at<uint4>(16 * mine);
    const u32 value[] = {vector.x, vector.y, vector.z, vector.w};
    if (item) store<16>(item + mine % Vectors * 16, value);
  }
  __syncthreads();
}

// Finds the item's address for each way. Of the ways that share a plane, only the first one's is
// used.
template <class Order, class J>
__device__ __forceinline__ void find_planes(i64* addresses, const Place<J>& place) {
#pragma unroll
  for (int way = 0; way < Order::ways; ++way)
    addresses[way] = place.plane(way) + i64(place.position) * (Order::count(way) * Order::plane);
}

template <class Order, bool Storing, int Way = 0>
__device__ __forceinline__ void access_planes(u32* words, const i64* addresses) {
  constexpr int Bytes = Order::count(Way) * Order::plane, Access = Bytes % 16 ? Bytes & -Bytes : 16;
  constexpr int At = Order::start(Way) / 4;
  if constexpr (Order::first(Way) == Way) {
    if constexpr (Storing) store<Bytes, Access>(addresses[Way], words + At);
    else load<Bytes, Access>(words + At, addresses[Way]);
  }
  if constexpr (Way + 1 < Order::ways) access_planes<Order, Storing, Way + 1>(words, addresses);
}

template <class Tune, int Unit, int Ways, u32 FirstWays, int Plane, int Access, class J>
__device__ __forceinline__ void weave_aligned(const J& job) {
  using Order = WeaveOrder<Unit, Ways, FirstWays, Plane>;
  constexpr int Bytes = Order::bytes;
  u32 planes[Tune::items][Bytes / 4];
  i64 from[Ways], to[Tune::items];
#pragma unroll
  for (int i = 0; i < Tune::items; ++i) {
    const Place<J> place(job, min(Tune::item(job, i), job.items - 1));
    to[i] = place.woven() + i64(place.position) * Bytes;
    find_planes<Order>(from, place);
    access_planes<Order, false>(planes[i], from);
  }
  Tune::wait_until_all_loaded();
#pragma unroll
  for (int i = 0; i < Tune::items; ++i) {
    u32 woven[Bytes / 4];
    permute<Order, Bytes>(woven, planes[i]);
    const bool wanted = Tune::item(job, i) < job.items;
    if constexpr (Bytes > Access) store_together<Tune::threads, Bytes>(wanted ? to[i] : 0, woven);
    else if (wanted) store<Bytes>(to[i], woven);
  }
}

template <class Tune, int Unit, int Ways, u32 FirstWays, int Plane, int Access, class J>
__device__ __forceinline__ void unweave_aligned(const J& job) {
  using Order = WeaveOrder<Unit, Ways, FirstWays, Plane>;
  constexpr int Bytes = Order::bytes;
  u32 woven[Tune::items][Bytes / 4];
  i64 to[Tune::items][Ways];
#pragma unroll
  for (int i = 0; i < Tune::items; ++i) {
    const Place<J> place(job, min(Tune::item(job, i), job.items - 1));
    load<Bytes, Access>(woven[i], place.woven() + i64(place.position) * Bytes);
    find_planes<Order>(to[i], place);
  }
  Tune::wait_until_all_loaded();
#pragma unroll
  for (int i = 0; i < Tune::items; ++i) {
    u32 planes[Bytes / 4];
    permute<Inverse<Order>, Bytes>(planes, woven[i]);
    if (Tune::item(job, i) < job.items) access_planes<Order, true>(planes, to[i]);
  }
}
