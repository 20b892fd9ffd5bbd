// Reordering of bytes in registers, worked out at compile time.
// An order says which input byte each output byte is. Planes lie `Pitch` bytes apart.

template <int Unit, int Ways, int Pitch>
struct WeaveOrder {
  static __device__ constexpr int source(int byte) {
    return byte / Unit % Ways * Pitch + byte / (Unit * Ways) * Unit + byte % Unit;
  }
};

template <int Unit, int Ways, int Pitch>
struct UnweaveOrder {
  static __device__ constexpr int source(int byte) {
    return (byte % Pitch / Unit * Ways + byte / Pitch) * Unit + byte % Pitch % Unit;
  }
};

// The digit that makes __byte_perm(x, y, ...) take `byte`, where x is input word `first`.
__device__ constexpr u32 pick(int byte, int first) {
  return byte % 4 + (byte / 4 == first ? 0 : 4);
}

// Fills `out` with the first `Bytes` bytes of the order; any after them in the last word are junk.
// A word costs nothing if it moves whole, and one instruction for each further word it draws on.
template <class Order, int Bytes, int At = 0>
__device__ __forceinline__ void permute(u32* out, const u32* in) {
  constexpr int a = Order::source(At);
  constexpr int b = At + 1 < Bytes ? Order::source(At + 1) : a;
  constexpr int c = At + 2 < Bytes ? Order::source(At + 2) : a;
  constexpr int d = At + 3 < Bytes ? Order::source(At + 3) : a;
  constexpr int x = a / 4;
  constexpr int y = b / 4 != x ? b / 4 : c / 4 != x ? c / 4 : d / 4;
  constexpr u32 digits = pick(a, x) | pick(b, x) << 4 | pick(c, x) << 8 | pick(d, x) << 12;

  u32 word = in[x];
  if constexpr (digits != 0x3210) word = __byte_perm(word, in[y], digits);
  if constexpr (c / 4 != x && c / 4 != y) word = __byte_perm(word, in[c / 4], 0x3410 | c % 4 << 8);
  if constexpr (d / 4 != x && d / 4 != y) word = __byte_perm(word, in[d / 4], 0x4210 | d % 4 << 12);
  out[At / 4] = word;
  if constexpr (At + 4 < Bytes) permute<Order, Bytes, At + 4>(out, in);
}
