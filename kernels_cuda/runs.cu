// woven[index, way] = plane[way][index], where a unit is a long run of bytes at any alignment.
// The inner items are one round.

template <bool Weaving>
struct FromRun {
  Window<16, 16, 1> window;
  u32 way;

  template <class P>
  __device__ __forceinline__ i64 target(const P& place, u32& chunk) {
    way = place.position;
    chunk = place.job.axis[0].peel(way);
    return Weaving ? place.woven(way) : place.plane(way);
  }

  template <class P>
  __device__ __forceinline__ bool aim(const P& place, int offset) {
    window.address = byte(place, offset);
    return window.inside(place.job, Weaving ? 2 + way : place.part);
  }

  __device__ __forceinline__ void fetch() { window.fetch(); }

  __device__ __forceinline__ void finish(u32* out) {
    window.align();
    memcpy(out, window.words, 16);
  }

  template <class P>
  __device__ __forceinline__ i64 byte(const P& place, int offset) const {
    return (Weaving ? place.plane(way) : place.woven(way)) + offset;
  }
};

template <class Tune, bool Weaving, class J>
__device__ __forceinline__ void move_runs(const J& job) {
  fill_chunks<Tune, 1, FromRun<Weaving>>(job);
}
