// Functions that the expressions of elementwise.h call. They use no header, so that NVRTC can take
// them as text (with -default-device). Declare namespace m, then define FRAZIL_SHARED_SOURCE(...)
// as __VA_ARGS__ for code or #__VA_ARGS__ for text, and include this file.
FRAZIL_SHARED_SOURCE(

template <class T> struct Traits { static constexpr bool integer = false, real = false; };
template <> struct Traits<float> { static constexpr bool integer = false, real = true; };
template <> struct Traits<double> : Traits<float> {};
template <> struct Traits<int> { static constexpr bool integer = true, real = false; };
template <> struct Traits<signed char> : Traits<int> {};
template <> struct Traits<short> : Traits<int> {};
template <> struct Traits<long> : Traits<int> {};
template <> struct Traits<long long> : Traits<int> {};
template <> struct Traits<unsigned char> : Traits<int> {};
template <> struct Traits<unsigned short> : Traits<int> {};
template <> struct Traits<unsigned> : Traits<int> {};
template <> struct Traits<unsigned long> : Traits<int> {};
template <> struct Traits<unsigned long long> : Traits<int> {};

template <class T> inline auto absolute(T a) {
  if constexpr (Traits<T>::integer) return a < T(1) ? T(T(0) - a) : a;
  else if constexpr (Traits<T>::real) return m::copysign(a, T(1));
  else return m::hypot(a.real(), a.imag());
}

// Integer division by zero gives zero, as in NumPy; by -1 it must not trap on the least value.
template <class T> inline T floored_remainder(T a, T b) {
  T r;
  if constexpr (Traits<T>::integer) {
    if (b == T(0) || (T(-1) < T(1) && b == T(-1))) return T(0);
    r = T(a % b);
  } else {
    r = m::fmod(a, b);
    if (r == T(0)) return m::copysign(T(0), b);
  }
  return r != T(0) && (r > T(0)) != (b > T(0)) ? T(r + b) : r;
}

template <class T> inline T floored_quotient(T a, T b) {
  if constexpr (Traits<T>::integer) {
    if (b == T(0)) return T(0);
    if (T(-1) < T(1) && b == T(-1)) return T(T(0) - a);
    return T(a / b - (a % b != 0 && (a > T(0)) != (b > T(0))));
  } else {
    // floor(a / b) is one too many when the division rounds up to a whole number.
    const T r = m::fmod(a, b);
    if (r != r || b - b != T(0)) return m::floor(a / b);
    const T q = m::rint((a - r) / b) - T(r != T(0) && (r > T(0)) != (b > T(0)));
    return q == T(0) ? m::copysign(T(0), a / b) : q;
  }
}

// A negative integer exponent gives the true power rounded towards zero.
template <class T> inline T power(T a, T b) {
  if constexpr (Traits<T>::integer) {
    if (b != T(0) && b < T(1)) return a == T(1) || a == T(-1) ? (b & 1 ? a : T(1)) : T(0);
    unsigned long long result = 1, base = a;
    for (; b != T(0); b >>= 1, base *= base) result *= b & 1 ? base : 1;
    return T(result);
  } else if constexpr (Traits<T>::real) {
    return m::pow(a, b);
  } else {
    return b == T(0) ? T(1) : a == T(0) && b.real() > 0 ? T(0) : m::exp(b * m::log(a));
  }
}

template <class T> inline T shifted_left(T a, T b) {
  return (unsigned long long)b < 8 * sizeof(T) ? T((unsigned long long)a << b) : T(0);
}

template <class T> inline T shifted_right(T a, T b) {
  return (unsigned long long)b < 8 * sizeof(T) ? T(a >> b) : T(a >> (8 * sizeof(T) - 1) >> 1);
}

// B(2k) / 2k for k from 1 to 8, where B are the Bernoulli numbers.
inline double bernoulli_term(int k) {
  return k == 1 ? 1.0 / 12 : k == 2 ? -1.0 / 120 : k == 3 ? 1.0 / 252 : k == 4 ? -1.0 / 240
       : k == 5 ? 1.0 / 132 : k == 6 ? -691.0 / 32760 : k == 7 ? 1.0 / 12 : -3617.0 / 8160;
}

// The digamma function, as psi(x) - psi(root) for its positive root. Every term then has the factor
// x - root, so nothing cancels there. Ten steps of the recurrence lead to the asymptotic series.
// T is double, here and below: a template costs NVRTC nothing in a kernel that does not use it.
template <class T> inline T psi(T x) {
  if (x == 0) return -1 / x;
  T reflection = 0;
  if (x < 0) {
    const T part = x - m::rint(x);
    if (part == 0) return part / part;
    reflection = 3.141592653589793 / m::tan(3.141592653589793 * part);
    x = 1 - x;
  }
  if (x > 1e17) return m::log(x) - reflection;
  const T root = 1.4616321449683622, gap = (x - root) - 9.549995429965697e-17;
  const T u = 1 / (x + 10), v = 1 / (root + 10);
  T series = 0, slope = 0;  // A polynomial at u^2, and its divided difference with v^2.
  for (int k = 8; k >= 1; --k) {
    series = series * u * u + bernoulli_term(k);
    slope = slope * v * v + series;
  }
  T total = u * v * (0.5 + (u + v) * slope), above = 0, below = 1;
  for (int k = 9; k >= 1; --k) {  // Over a common denominator, since division is slow.
    above = above * ((x + k) * (root + k)) + below;
    below *= (x + k) * (root + k);
  }
  total += above / below + 1 / (x * root);
  return gap * total + m::log1p(gap * v) - reflection;
}

// n! times the sum of (x + k)^-(n + 1) over k >= 0, for x > 0, by the Euler-Maclaurin formula.
template <class T> inline T scaled_zeta(int n, T x) {
  const auto raised = [n](T base) {
    T result = 1;
    for (int e = n; e; e >>= 1, base *= base) result *= e & 1 ? base : 1;
    return result;
  };
  if (x - x != 0) return 1 / x;
  T total = 0, w = x;  // The total is in units of x^-n, so that it neither overflows nor vanishes.
  for (int k = 1; w < 12 + 2 * n; w = x + k++) total += raised(x / w) / w;
  T tail = T(1) / n + 0.5 / w, factor = (n + 1) / (w * w);
  for (int k = 1; k <= 8; ++k) {
    tail += bernoulli_term(k) * factor;
    factor *= T(n + 2 * k) * (n + 2 * k + 1) / (2 * k * (2 * k + 1) * w * w);
  }
  total += raised(x / w) * tail;
  T factorial = 1;
  for (int k = 2; k <= n; ++k) factorial *= k;
  const T half = m::pow(x, -0.5 * n);
  return factorial * half * (total * half);
}

// The derivative of psi of a whole order up to 170, the last whose factorial is finite.
template <class T> inline T psi_derivative(T order, T x) {
  if (order == 0) return psi(x);
  const T zero = x - x;
  if (!(order > 0 && order <= 170) || order != m::floor(order)) return zero / zero;
  const int n = int(order);
  const T sign = n & 1 ? 1 : -1;
  if (x > 0) return sign * scaled_zeta(n, x);
  if (x == m::floor(x)) return sign / zero;
  // The sum over all integers k has period 1. Those below 0 are then taken away.
  const T whole = sign * scaled_zeta(n, x - m::floor(x)) + scaled_zeta(n, m::ceil(x) - x);
  return whole - scaled_zeta(n, 1 - x);
}

// Philox4x32 (Salmon et al. 2011) at the counter (index, stream).
template <int Rounds>
inline void philox_block(unsigned long long key, unsigned long long stream,
                         unsigned long long index, unsigned (&block)[4]) {
  unsigned k0 = unsigned(key), k1 = unsigned(key >> 32);
  unsigned x0 = unsigned(index), x1 = unsigned(index >> 32);
  unsigned x2 = unsigned(stream), x3 = unsigned(stream >> 32);
  for (int round = 0; round < Rounds; ++round, k0 += 0x9E3779B9u, k1 += 0xBB67AE85u) {
    const unsigned long long p = m::wide_product(x0, 0xD2511F53u);
    const unsigned long long q = m::wide_product(x2, 0xCD9E8D57u);
    x0 = unsigned(q >> 32) ^ x1 ^ k0;
    x1 = unsigned(q);
    x2 = unsigned(p >> 32) ^ x3 ^ k1;
    x3 = unsigned(p);
  }
  block[0] = x0, block[1] = x1, block[2] = x2, block[3] = x3;
}

inline unsigned long long philox_bits(unsigned long long key, unsigned long long stream,
                                      unsigned long long index) {
  unsigned block[4];
  philox_block<10>(key, stream, index, block);
  return (unsigned long long)block[1] << 32 | block[0];
}

)
