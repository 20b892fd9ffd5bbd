// woven[k * Ways + way] = plane[way][k], in units of `Unit` bytes, for rows of any alignment.

// A chunk of the woven row: weave the groups that it touches, then drop what lies before it.
template <int Unit, int Ways, int Grain>
struct FromPlanes {
  static constexpr int share = Unit > Grain ? Unit : Grain;  // of one plane in a group
  static constexpr int group = Ways * share;
  static constexpr int lead = group - Grain;  // the most bytes of a group before the chunk
  static constexpr int taken = (16 + lead + group - 1) / group * share;
  static constexpr int pitch = (taken + 3) / 4;
  Window<taken, 4, Grain> window[Ways];
  u32 phase;

  template <class P>
  __device__ __forceinline__ i64 target(const P& place, u32& chunk) {
    chunk = place.position;
    return place.woven();
  }

  template <class P>
  __device__ __forceinline__ bool aim(const P& place, int offset) {
    const Group<group> first(offset);
    phase = first.phase;
    bool inside = true;
#pragma unroll
    for (int way = 0; way < Ways; ++way) {
      window[way].address = place.plane(way) + first.index * share;
      inside &= window[way].inside(place.job, 2 + way);
    }
    return inside;
  }

  __device__ __forceinline__ void fetch() {
#pragma unroll
    for (int way = 0; way < Ways; ++way) window[way].fetch();
  }

  __device__ __forceinline__ void finish(u32* out) {
    u32 planes[Ways * pitch], woven[(16 + lead + 3) / 4];
#pragma unroll
    for (int way = 0; way < Ways; ++way) {
      window[way].align();
      memcpy(planes + way * pitch, window[way].words, 4 * pitch);
    }
    permute<WeaveOrder<Unit, Ways, 4 * pitch>, 16 + lead>(woven, planes);
    drop<lead, Grain>(woven, phase);
    memcpy(out, woven, 16);
  }

  template <class P>
  __device__ __forceinline__ i64 byte(const P& place, u32 offset) const {
    return place.plane(offset / Unit % Ways) + offset / (Unit * Ways) * Unit + offset % Unit;
  }
};

// A chunk of one plane. Neighbouring threads take the ways in turn, so they share their loads.
template <int Unit, int Ways, int Grain>
struct FromWoven {
  static constexpr int grain = Unit < Grain ? Unit : Grain;
  static constexpr int lead = Unit - grain;
  static constexpr int units = (16 + lead + Unit - 1) / Unit;
  Window<((units - 1) * Ways + 1) * Unit, 16, grain> window;
  u32 way, phase;

  template <class P>
  __device__ __forceinline__ i64 target(const P& place, u32& chunk) {
    way = place.position % Ways;
    chunk = place.position / Ways;
    return place.plane(way);
  }

  template <class P>
  __device__ __forceinline__ bool aim(const P& place, int offset) {
    const Group<Unit> first(offset);
    phase = first.phase;
    window.address = place.woven() + (first.index * Ways + int(way)) * Unit;
    return window.inside(place.job, place.part);
  }

  __device__ __forceinline__ void fetch() { window.fetch(); }

  __device__ __forceinline__ void finish(u32* out) {
    u32 plane[(16 + lead + 3) / 4];
    window.align();
    permute<UnweaveOrder<Unit, Ways, units * Unit>, 16 + lead>(plane, window.words);
    drop<lead, grain>(plane, phase);
    memcpy(out, plane, 16);
  }

  template <class P>
  __device__ __forceinline__ i64 byte(const P& place, u32 offset) const {
    return place.woven() + (offset / Unit * Ways + way) * Unit + offset % Unit;
  }
};

template <class Tune, int Unit, int Ways, int Grain, class J>
__device__ __forceinline__ void weave_shifted(const J& job) {
  fill_chunks<Tune, Grain, FromPlanes<Unit, Ways, Grain>>(job);
}

template <class Tune, int Unit, int Ways, int Grain, class J>
__device__ __forceinline__ void unweave_shifted(const J& job) {
  fill_chunks<Tune, Grain, FromWoven<Unit, Ways, Grain>>(job);
}
