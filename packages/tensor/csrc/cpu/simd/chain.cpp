// The accumulator machine of chain.h, built once per instruction set.
#include "cpu/chain.h"

#include "cpu/loop_templates.h"
#include "cpu/simd/lanes.h"

namespace frazil::tensor::cpu {
namespace {

// The vectors in a strip: half of the registers, and fewer at the end of a row.
constexpr int kLong = kVectorBytes == 64 ? 16 : 8, kShort = 4;
static_assert(kShort * kLanes <= kShortestChain && kLong * kVectorBytes <= kStripBytes);

template <Op op>
FRAZIL_INLINE auto of(Floats a, Floats b) {
  return Expression<op>::of(a, b, b);
}

FRAZIL_INLINE Floats selected(Ints mask, Floats a, Floats b) {
  return (Floats)((mask & (Ints)a) | (~mask & (Ints)b));
}

#define FRAZIL_EACH(j) _Pragma("GCC unroll 16") for (int j = 0; j < count; ++j)

// Runs the strips from element i until `end`. Their first `repeated` elements have been through the
// strip before, and are not summed again.
template <int count>
__attribute__((noinline)) void run_strips(const Link* first, const Link* last, void* const* slots,
                                          int64_t row, int64_t i, int64_t end, int repeated,
                                          int64_t block, Doubles* sums) {
  for (; i < end; i += count * kLanes) {
    const auto floats = [&](Link::Operand o) {
      return static_cast<float*>(slots[o.slot]) + (i & o.moves);
    };
    const auto bools = [&](Link::Operand o) {
      return static_cast<uint8_t*>(slots[o.slot]) + (i & o.moves);
    };
    const auto mask = [&](Link::Operand o) { return static_cast<Ints*>(slots[o.slot]); };
    Floats x[count] = {};
    Doubles* sum = sums;
    for (const Link* link = first; link != last; ++link) {
#define FRAZIL_WITH_OPERAND(name, statement)                                                  \
  case 2 * Link::name: {                                                                      \
    const float* from = floats(link->a);                                                      \
    [[maybe_unused]] Ints* b = mask(link->b);                                                 \
    FRAZIL_EACH(j) {                                                                          \
      const Floats a = load(from + j * kLanes);                                               \
      statement;                                                                              \
    }                                                                                         \
    break;                                                                                    \
  }                                                                                           \
  case 2 * Link::name + 1: {                                                                  \
    const Floats a =                                                                          \
        (Floats)(Words{} + load_as<uint32_t>(static_cast<const float*>(slots[link->a.slot]) + \
                                             (row & link->a.moves)));                         \
    [[maybe_unused]] Ints* b = mask(link->b);                                                 \
    FRAZIL_EACH(j) statement;                                                                 \
    break;                                                                                    \
  }
      switch (2 * link->code + link->single) {
        FRAZIL_WITH_OPERAND(Load, x[j] = a)
        FRAZIL_WITH_OPERAND(Add, x[j] = of<Op::Add>(x[j], a))
        FRAZIL_WITH_OPERAND(Subtract, x[j] = of<Op::Subtract>(x[j], a))
        FRAZIL_WITH_OPERAND(Multiply, x[j] = of<Op::Multiply>(x[j], a))
        FRAZIL_WITH_OPERAND(Divide, x[j] = of<Op::Divide>(x[j], a))
        FRAZIL_WITH_OPERAND(Maximum, x[j] = of<Op::Maximum>(x[j], a))
        FRAZIL_WITH_OPERAND(Minimum, x[j] = of<Op::Minimum>(x[j], a))
        FRAZIL_WITH_OPERAND(SubtractFrom, x[j] = of<Op::Subtract>(a, x[j]))
        FRAZIL_WITH_OPERAND(DivideInto, x[j] = of<Op::Divide>(a, x[j]))
        FRAZIL_WITH_OPERAND(MaximumOf, x[j] = of<Op::Maximum>(a, x[j]))
        FRAZIL_WITH_OPERAND(MinimumOf, x[j] = of<Op::Minimum>(a, x[j]))
        FRAZIL_WITH_OPERAND(Equal, b[j] = of<Op::Equal>(x[j], a))
        FRAZIL_WITH_OPERAND(NotEqual, b[j] = of<Op::NotEqual>(x[j], a))
        FRAZIL_WITH_OPERAND(Less, b[j] = of<Op::Less>(x[j], a))
        FRAZIL_WITH_OPERAND(LessEqual, b[j] = of<Op::LessEqual>(x[j], a))
        FRAZIL_WITH_OPERAND(Greater, b[j] = of<Op::Less>(a, x[j]))
        FRAZIL_WITH_OPERAND(GreaterEqual, b[j] = of<Op::LessEqual>(a, x[j]))
        FRAZIL_WITH_OPERAND(KeepIf, x[j] = selected(b[j], x[j], a))
        FRAZIL_WITH_OPERAND(KeepUnless, x[j] = selected(b[j], a, x[j]))
#undef FRAZIL_WITH_OPERAND
        case 2 * Link::Negative:
          FRAZIL_EACH(j) x[j] = -x[j];
          break;
        case 2 * Link::Abs:
          FRAZIL_EACH(j) x[j] = vabs(x[j]);
          break;
        case 2 * Link::Square:
          FRAZIL_EACH(j) x[j] *= x[j];
          break;
        case 2 * Link::Store: {
          float* to = floats(link->a);
          FRAZIL_EACH(j) store(to + j * kLanes, x[j]);
          break;
        }
        case 2 * Link::Sum: {
          Floats parts[4];
          if (repeated == 0) {
            FRAZIL_EACH(j) parts[j % 4] = j < 4 ? x[j] : parts[j % 4] + x[j];
          } else {
            FRAZIL_EACH(j) {
              const Floats term = lane_numbers() + j * kLanes >= repeated ? x[j] : -Floats{};
              parts[j % 4] = j < 4 ? term : parts[j % 4] + term;
            }
          }
          const Floats total = (parts[0] + parts[1]) + (parts[2] + parts[3]);
          *sum++ += widened<0>(total) + widened<1>(total);
          break;
        }
        case 2 * Link::And: {
          Ints *a = mask(link->a), *b = mask(link->b), *c = mask(link->c);
          FRAZIL_EACH(j) b[j] = a[j] & c[j];
          break;
        }
        case 2 * Link::Or: {
          Ints *a = mask(link->a), *b = mask(link->b), *c = mask(link->c);
          FRAZIL_EACH(j) b[j] = a[j] | c[j];
          break;
        }
        case 2 * Link::FromBools: {
          const uint8_t* a = bools(link->a);
          Ints* b = mask(link->b);
          FRAZIL_EACH(j) b[j] = load_bytes(a + j * kLanes) > 0;
          break;
        }
        case 2 * Link::ToBools: {
          uint8_t* a = bools(link->a);
          const Ints* b = mask(link->b);
          FRAZIL_EACH(j) store_bytes(a + j * kLanes, b[j] & 1);
          break;
        }
        case 2 * Link::Prefetch: {
          const uintptr_t next = reinterpret_cast<uintptr_t>(floats(link->a)) + 4 * block;
#pragma GCC unroll 16
          for (int j = 0; j < count * kVectorBytes; j += 64) {
            __builtin_prefetch(reinterpret_cast<const void*>(next + j));
          }
          break;
        }
        default:
          __builtin_unreachable();
      }
    }
  }
}

}  // namespace

void FRAZIL_SIMD::run_chain(const Link* first, const Link* last, void* const* slots, int64_t rows,
                            int64_t length) {
  constexpr int64_t kLongStrip = kLong * kLanes, kShortStrip = kShort * kLanes;
  int totals[kMostChainSums], count = 0;
  for (const Link* link = first; link != last; ++link) {
    if (link->code == Link::Sum) totals[count++] = link->a.slot;
  }
  const int64_t longs = length / kLongStrip * kLongStrip,
                shorts = length / kShortStrip * kShortStrip;
  for (int64_t row = 0, i = 0; row < rows; ++row, i += length) {
    Doubles sums[kMostChainSums];
    for (int k = 0; k < count; ++k) sums[k] = -Doubles{};
    const auto run = [&](auto strips, int64_t begin, int64_t end, int repeated) {
      if (begin < end)
        strips(first, last, slots, row, i + begin, i + end, repeated, rows * length, sums);
    };
    run(run_strips<kLong>, 0, longs, 0);
    if (longs > 0 && length - longs > kShortStrip) {
      run(run_strips<kLong>, length - kLongStrip, length, longs + kLongStrip - length);
    } else {
      run(run_strips<kShort>, longs, shorts, 0);
      if (shorts < length) {
        run(run_strips<kShort>, length - kShortStrip, length, shorts + kShortStrip - length);
      }
    }
    for (int k = 0; k < count; ++k) {
      static_cast<double*>(slots[totals[k]])[row] = sum_of_lanes<double>(sums[k]);
    }
  }
}

}  // namespace frazil::tensor::cpu
