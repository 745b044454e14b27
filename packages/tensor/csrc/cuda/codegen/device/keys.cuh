// What the kernels for ArgSort share. Operands: the input and the output.
//
// Settings: Lines, the loop; Element; Key, an unsigned type as wide as its compute type.

// Keys compare as their values do, with NaN above all and the two zeros equal.
template <class T>
inline Key key_of(T value) {
  constexpr Key kSign = Key(1) << (8 * sizeof(Key) - 1);
  if constexpr (kIsFloat<T>) {
    if (value != value) return ~Key(0);
    if (value == 0) return kSign;
    Key bits;
    memcpy(&bits, &value, sizeof bits);
    return bits & kSign ? ~bits : bits | kSign;
  } else {
    return T(-1) < T(1) ? Key(value) ^ kSign : Key(value);
  }
}

// No two pairs of a line are equal, so any way of sorting them is stable.
struct alignas(sizeof(Key) + sizeof(I) > 8 ? 16 : 8) Pair {
  I position;
  Key key;

  bool operator<(Pair other) const {
    if constexpr (sizeof(Key) + sizeof(I) == 8) {
      return (u64(key) << 32 | unsigned(position)) <
             (u64(other.key) << 32 | unsigned(other.position));
    }
    return key < other.key || (key == other.key && position < other.position);
  }
};

// The first arguments of each of those kernels.
struct Sorting {
  Operands operands;
  Lines lines;
  i64 length, input_stride, output_stride, descending;
  i64 needed;  // positions of each line

  const Element* input(I line) const { return operands.pointer<Element>(0, lines.find(line)); }
  i64* output(I line) const { return operands.pointer<i64>(1, lines.find(line)); }
  Key key(Element x) const { return key_of(widen(x)) ^ -Key(descending); }
};
