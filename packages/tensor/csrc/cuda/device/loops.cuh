// How threads find their elements; the device's half of launch.h.
//
// Settings: I, the type of offsets; kOperands; kWidth, the elements that a thread takes at once
// along the fastest axis; and kAccess, how each operand steps along that axis.
// Every field of a kernel's argument is one 8-byte word, in the order in which the host adds them.

constexpr int kThreads = 256;

using Offsets = I[kOperands];

struct Operands {
  i64 address[kOperands];
  i64 lane_stride[kOperands];

  template <class T>
  T* pointer(int operand, const Offsets& at) const {
    return reinterpret_cast<T*>(address[operand]) + at[operand];
  }
};

// Fastest axis first.
template <int Rank>
struct Loop {
  struct Axis {
    i64 extent, multiplier, shift;
    i64 stride[kOperands];

    I divide(I n) const {
      if constexpr (sizeof(I) == 8) return u64(n) / u64(extent);
      return (__umulhi(unsigned(n), unsigned(multiplier)) + unsigned(n)) >> int(shift);
    }
  };

  i64 count;
  Axis axes[Rank];

  // Moves each operand's offset on by that of the loop's nth step.
  void advance(Offsets& at, I n) const {
#pragma unroll
    for (int i = 0; i < Rank; ++i) {
      const I rest = i + 1 < Rank ? axes[i].divide(n) : 0;
      const I position = n - rest * I(axes[i].extent);
#pragma unroll
      for (int k = 0; k < kOperands; ++k) at[k] += position * I(axes[i].stride[k]);
      n = rest;
    }
  }
};

inline i64 thread_number() { return i64(blockIdx.x) * kThreads + threadIdx.x; }

template <class T>
struct alignas(kWidth * sizeof(T) < 16 ? kWidth * sizeof(T) : 16) Lanes {
  T lane[kWidth];
};

template <class T, int Operand>
inline Lanes<T> load(const Operands& operands, const Offsets& at, i64 shift = 0) {
  constexpr char access = kAccess[Operand];
  const T* first = operands.pointer<T>(Operand, at) + shift;
  if constexpr (access == 'v') return *reinterpret_cast<const Lanes<T>*>(first);
  const I stride = access == '0' ? 0 : I(operands.lane_stride[Operand]);
  Lanes<T> values;
#pragma unroll
  for (int i = 0; i < kWidth; ++i) values.lane[i] = first[i * stride];
  return values;
}

template <class T, int Operand>
inline void store(const Operands& operands, const Offsets& at, const Lanes<T>& values) {
  constexpr char access = kAccess[Operand];
  T* first = operands.pointer<T>(Operand, at);
  if constexpr (access == 'v') {
    *reinterpret_cast<Lanes<T>*>(first) = values;
  } else {
#pragma unroll
    for (int i = 0; i < kWidth; ++i) first[i * I(operands.lane_stride[Operand])] = values.lane[i];
  }
}

// The value of an operand that has no memory and only counts.
inline i64 counter(const Operands& operands, const Offsets& at, int operand, int lane) {
  return operands.address[operand] + I(at[operand] + lane * I(operands.lane_stride[operand]));
}

// The threads of a block that share a line of a reduction or a scan. `size` is a power of two.
// Neighbouring threads read neighbouring memory: for rows they are one team, and for columns each
// belongs to another.
struct Team {
  int size, member;
  int spacing;  // from one member's thread to the next
  i64 line;

  Team(int size, bool columns) : size(size) {
    const int teams = kThreads / size;
    member = columns ? threadIdx.x / teams : threadIdx.x % size;
    spacing = columns ? teams : 1;
    line = i64(blockIdx.x) * teams + (columns ? threadIdx.x % teams : threadIdx.x / size);
  }
};

// A bad index and its axis's extent, in host memory. They go in one store, so that the reports of
// several threads do not mix.
struct alignas(16) Fault {
  i64 index, extent;
};
