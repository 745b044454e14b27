// Lanes: the vector of neighbouring elements that a thread loads, converts and stores at once.

template <class T>
constexpr bool kIsPaired = kSame<T, Float16> || kSame<T, BFloat16>;

// Lanes are set in ascending order.
template <class T, int W, bool Paired = (kIsPaired<T> && W > 1),
          bool Packed = (sizeof(T) == 1 && W >= 4)>
struct alignas(W * sizeof(T) < 16 ? W * sizeof(T) : 16) Lanes {
  T lane[W];

  T operator[](int i) const { return lane[i]; }
  void set(int i, T value) { lane[i] = value; }
};

// 16-bit floats stay two to a register, so that one instruction widens either.
template <class T, int W>
struct alignas(2 * W) Lanes<T, W, true, false> {
  unsigned pair[W / 2];

  T operator[](int i) const { return {(unsigned short)(pair[i / 2] >> (i % 2 * 16))}; }
  void set(int i, T value) {
    pair[i / 2] = i % 2 ? pair[i / 2] | unsigned(value.bits) << 16 : value.bits;
  }
};

// Bytes stay four to a register.
template <class T, int W>
struct alignas(W) Lanes<T, W, false, true> {
  unsigned word[W / 4];

  T operator[](int i) const { return T(word[i / 4] >> i % 4 * 8 & 255); }
  void set(int i, T value) {
    word[i / 4] = (i % 4 ? word[i / 4] : 0) | unsigned((unsigned char)value) << i % 4 * 8;
  }
};

template <class To, class From, int W>
inline Lanes<To, W> convert_lanes(const Lanes<From, W>& values) {
  Lanes<To, W> converted;
  if constexpr (kIsPaired<To> && kSame<From, float> && W > 1) {
#pragma unroll
    for (int i = 0; i < W; i += 2) converted.pair[i / 2] = round_pair<To>(values[i], values[i + 1]);
  } else {
#pragma unroll
    for (int i = 0; i < W; ++i) converted.set(i, convert<To>(values[i]));
  }
  return converted;
}
