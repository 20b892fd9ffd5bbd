// Reordering the bits in a thread's registers, by the binary digits of their numbers.
// Digits 0 to 4 give a bit's place in its register, and the others give the register. Swapping
// digits 2 and 5, for one, transposes squares of 2 by 2 nibbles in registers 0 and 1:
//
//     a0 a1 a2 a3 ..   ->   a0 b0 a2 b2 ..
//     b0 b1 b2 b3 ..        a1 b1 a3 b3 ..

constexpr int WordDigits = 5;

// The bits of a register whose number has 0 for this digit.
__device__ constexpr u32 where_clear(int digit) { return 0xFFFFFFFFu / ((1u << (1 << digit)) + 1); }

template <int Words, int Digit>
__device__ __forceinline__ void invert_digit(u32* words) {
#pragma unroll
  for (int k = 0; k < Words; ++k) {
    const u32 word = words[k];
    if constexpr (Digit < WordDigits) {
      constexpr u32 Clear = where_clear(Digit), Shift = 1 << Digit;
      words[k] = (word >> Shift & Clear) | (word << Shift & ~Clear);
    } else if (const int other = k ^ 1 << (Digit - WordDigits); k < other) {
      words[k] = words[other];
      words[other] = word;
    }
  }
}

// The bits where `Low` is 1 and `High` is 0 change places with those where it is the reverse.
template <int Words, int Low, int High>
__device__ __forceinline__ void swap_digits(u32* words) {
#pragma unroll
  for (int k = 0; k < Words; ++k) {
    const u32 word = words[k];
    if constexpr (High < WordDigits) {  // within each register
      constexpr u32 Shift = (1 << High) - (1 << Low), Rising = ~where_clear(Low) & where_clear(High);
      const u32 differing = (word ^ word >> Shift) & Rising;
      words[k] = Low == 3 ? __byte_perm(word, 0, 0x3120) : word ^ differing ^ differing << Shift;
    } else if (constexpr int HighBit = 1 << (High - WordDigits); !(k & HighBit)) {
      if constexpr (Low < WordDigits) {  // between two registers
        constexpr u32 Clear = where_clear(Low), Shift = 1 << Low;
        const u32 other = words[k + HighBit];
        if constexpr (Low < 3) {
          words[k] = (word & Clear) | (other << Shift & ~Clear);
          words[k + HighBit] = (word >> Shift & Clear) | (other & ~Clear);
        } else {
          words[k] = __byte_perm(word, other, Low == 3 ? 0x6240 : 0x5410);
          words[k + HighBit] = __byte_perm(word, other, Low == 3 ? 0x7351 : 0x7632);
        }
      } else if (constexpr int LowBit = 1 << (Low - WordDigits); k & LowBit) {  // only renaming
        words[k] = words[k - LowBit + HighBit];
        words[k - LowBit + HighBit] = word;
      }
    }
  }
}

// A step is two hexadecimal digits: 0x25 swaps digits 2 and 5, and 0x22 inverts digit 2.
template <int Words, int Step>
__device__ __forceinline__ void take_step(u32* words) {
  if constexpr (Step / 16 == Step % 16) invert_digit<Words, Step % 16>(words);
  else swap_digits<Words, Step / 16, Step % 16>(words);
}

// A list of steps, as one argument of a template.
template <int... Steps>
struct Reordering {
  template <int Words>
  static __device__ __forceinline__ void apply(u32* words) {
    (take_step<Words, Steps>(words), ...);
  }
};
