// Permutes the bits in a thread's registers.
//
// Number those bits from 0, and write that index in binary. Index bits 0 to 4 select a bit within
// its register, and the higher ones select the register. Every permutation here swaps or inverts
// index bits. For example, swapping index bits 2 and 5 transposes squares of 2 by 2 nibbles in
// registers 0 and 1:
//
//     a0 a1 a2 a3 ..   ->   a0 b0 a2 b2 ..
//     b0 b1 b2 b3 ..        a1 b1 a3 b3 ..

constexpr int WordIndexBits = 5;

// A mask of the positions in a register whose index has a 0 in `bit`: 0x55555555 for bit 0.
__device__ constexpr u32 where_clear(int bit) { return 0xFFFFFFFFu / ((1u << (1 << bit)) + 1); }

template <int Words, int Bit>
__device__ __forceinline__ void invert_index_bit(u32* words) {
#pragma unroll
  for (int k = 0; k < Words; ++k) {
    const u32 word = words[k];
    if constexpr (Bit < WordIndexBits) {
      constexpr u32 Clear = where_clear(Bit), Shift = 1 << Bit;
      words[k] = (word >> Shift & Clear) | (word << Shift & ~Clear);
    } else if (const int other = k ^ 1 << (Bit - WordIndexBits); k < other) {
      words[k] = words[other];
      words[other] = word;
    }
  }
}

// Swaps two index bits. The data where `Low` is 1 and `High` is 0 changes places with the reverse.
template <int Words, int Low, int High>
__device__ __forceinline__ void swap_index_bits(u32* words) {
#pragma unroll
  for (int k = 0; k < Words; ++k) {
    const u32 word = words[k];
    if constexpr (High < WordIndexBits) {  // Both bits select within a register.
      constexpr u32 Shift = (1 << High) - (1 << Low), Rising = ~where_clear(Low) & where_clear(High);
      const u32 differing = (word ^ word >> Shift) & Rising;
      words[k] = Low == 3 ? __byte_perm(word, 0, 0x3120) : word ^ differing ^ differing << Shift;
    } else if (constexpr int HighBit = 1 << (High - WordIndexBits); !(k & HighBit)) {
      if constexpr (Low < WordIndexBits) {  // `High` selects the register.
        constexpr u32 Clear = where_clear(Low), Shift = 1 << Low;
        const u32 other = words[k + HighBit];
        if constexpr (Low < 3) {
          words[k] = (word & Clear) | (other << Shift & ~Clear);
          words[k + HighBit] = (word >> Shift & Clear) | (other & ~Clear);
        } else {
          words[k] = __byte_perm(word, other, Low == 3 ? 0x6240 : 0x5410);
          words[k + HighBit] = __byte_perm(word, other, Low == 3 ? 0x7351 : 0x7632);
        }
      } else if (constexpr int LowBit = 1 << (Low - WordIndexBits); k & LowBit) {
        // Both select the register, which only renames it.
        words[k] = words[k - LowBit + HighBit];
        words[k - LowBit + HighBit] = word;
      }
    }
  }
}

// A step is two hexadecimal digits: 0x25 swaps index bits 2 and 5, and 0x22 inverts bit 2.
template <int Words, int Step>
__device__ __forceinline__ void take_step(u32* words) {
  if constexpr (Step / 16 == Step % 16) invert_index_bit<Words, Step % 16>(words);
  else swap_index_bits<Words, Step / 16, Step % 16>(words);
}

// A list of steps, as one argument of a template.
template <int... Steps>
struct Reordering {
  template <int Words>
  static __device__ __forceinline__ void apply(u32* words) {
    (take_step<Words, Steps>(words), ...);
  }
};
