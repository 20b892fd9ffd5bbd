// Permutes bytes in registers, with __byte_perm selectors that are worked out at compile time. An
// `Order` is a type whose `source(byte)` says which input byte each output byte comes from.

// The order that weaves. Its input is the planes end to end, with `Plane` bytes for each way.
// Several ways may share a plane, as the two Y of YUYV do. Hexadecimal digit `way` of `FirstWays`
// is the first way that uses the same plane.
template <int Unit, int Ways, u32 FirstWays, int Plane>
struct WeaveOrder {
  static constexpr int ways = Ways, plane = Plane, bytes = Ways * Plane;

  static __device__ constexpr int first(int way) { return FirstWays >> 4 * way & 15; }

  // Counts the ways below `limit` that use the same plane as `way`.
  static __device__ constexpr int count(int way, int limit = Ways) {
    int ways = 0;
    for (int other = 0; other < limit; ++other) ways += first(other) == first(way);
    return ways;
  }

  static __device__ constexpr int start(int way) {
    int before = 0;
    for (int other = 0; other < Ways; ++other) before += first(other) < first(way);
    return before * Plane;
  }

  static __device__ constexpr int source(int byte) {
    const int way = byte / Unit % Ways;
    return start(way) + (byte / (Unit * Ways) * count(way) + count(way, way)) * Unit + byte % Unit;
  }
};

template <class Order>
struct Inverse {
  static __device__ constexpr int source(int byte) {
    int at = 0;
    while (Order::source(at) != byte) ++at;
    return at;
  }
};

// The selector nibble that makes __byte_perm(x, y, ...) take `byte`, where x is input word `first`.
__device__ constexpr u32 pick(int byte, int first) {
  return byte % 4 + (byte / 4 == first ? 0 : 4);
}

// An output word is free if it is a whole input word. Otherwise it takes one to three instructions,
// by the number of input words that it draws on.
template <class Order, int Bytes, int At = 0>
__device__ __forceinline__ void permute(u32* out, const u32* in) {
  constexpr int a = Order::source(At);
  constexpr int b = Order::source(At + 1);
  constexpr int c = Order::source(At + 2);
  constexpr int d = Order::source(At + 3);
  constexpr int x = a / 4;
  constexpr int y = b / 4 != x ? b / 4 : c / 4 != x ? c / 4 : d / 4;
  constexpr u32 selector = pick(a, x) | pick(b, x) << 4 | pick(c, x) << 8 | pick(d, x) << 12;

  u32 word = in[x];
  if constexpr (selector != 0x3210) word = __byte_perm(word, in[y], selector);
  if constexpr (c / 4 != x && c / 4 != y) word = __byte_perm(word, in[c / 4], 0x3410 | c % 4 << 8);
  if constexpr (d / 4 != x && d / 4 != y) word = __byte_perm(word, in[d / 4], 0x4210 | d % 4 << 12);
  out[At / 4] = word;
  if constexpr (At + 4 < Bytes) permute<Order, Bytes, At + 4>(out, in);
}
