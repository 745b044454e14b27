#include "codegen/transform.h"

#include <stdexcept>
#include <string>

namespace frazil::fft::codegen {
namespace {

constexpr int64_t kMaxCells = int64_t{1} << 48;
constexpr size_t kFixedWords = 15;

void require(bool condition, const char* expected) {
  if (!condition) throw std::invalid_argument(std::string("FFT kernels: expected ") + expected);
}

int64_t times(int64_t a, int64_t b) {
  require(a > 0 && b > 0 && a <= kMaxCells / b, "positive sizes, of an array that could exist");
  return a * b;
}

void validate_blocks(const Transform& t, Blocks blocks, bool real) {
  const int64_t padded = times(blocks.parts, blocks.length);
  require(!real || (blocks.parts == 1 && padded <= t.lengths[0]), "real cells in one block");
  if (t.lengths.size() == 1) return;
  require(padded >= t.lengths[0], "blocks that hold the first of several axes");
  if (t.lengths.size() == 3 || t.factor != kNoFactor) {
    require(blocks.parts == 1 && padded == t.lengths[0], "a whole grid in one block");
  }
}

void validate_factors(const Transform& t) {
  require(t.kind == Kind::kComplex || (t.reads_real() && t.lengths.size() > 1),
          "a multiplier for complex lines, or for a whole grid");
  const size_t last = t.lengths.size() - 1;
  const int64_t columns = last == 0 ? t.inner : t.modes(last) * (last == 2 ? t.lengths[1] : 1);
  require(t.pitch > 0 && columns % t.pitch == 0 && (last == 0 || t.pitch == t.modes(last)),
          "the pitch of the spectrum's rows");
  const int64_t full[] = {t.outer, t.factor == kReciprocalFactor ? 1 : t.lengths[0],
                          columns / t.pitch};
  for (int axis = 0; axis < 3; ++axis) {
    require(t.factor_shape[axis] == 1 || t.factor_shape[axis] == full[axis] ||
                (axis == 1 && t.has_even_factors()),
            "a multiplier that broadcasts against the spectrum");
  }
  require(t.factor_shape[3] > 0 && t.factor_shape[3] <= t.pitch,
          "multiplier rows within the pitch");
}

}  // namespace

Transform Transform::decode(const std::vector<int64_t>& words) {
  const size_t rank = (words.size() - kFixedWords) / 2;
  require(rank >= 1 && rank <= 3 && words.size() == kFixedWords + 2 * rank, "one to three axes");
  auto word = words.begin();
  const auto choice = [&](auto highest) {
    require(*word >= 0 && *word <= static_cast<int64_t>(highest), "a known kind of transform");
    return static_cast<decltype(highest)>(*word++);
  };
  Transform t;
  t.precision = choice(Precision::kDouble);
  t.kind = choice(Kind::kHalfToReal);
  require(*word == 1 || *word == -1, "a sign of 1 or -1");
  t.sign = static_cast<int>(*word++);
  for (int64_t* size :
       {&t.outer, &t.inner, &t.in.parts, &t.in.length, &t.out.parts, &t.out.length}) {
    *size = *word++;
  }
  t.factor = choice(kReciprocalFactor);
  for (int64_t& length : t.factor_shape) length = *word++;
  t.pitch = *word++;
  int64_t cells = times(t.outer, t.inner);
  for (size_t axis = 0; axis < rank; ++axis) {
    cells = times(cells, *word);
    t.lengths.push_back(*word++);
    t.forms.push_back(choice(kSine));
    require(t.forms[axis] != kPacked && (t.forms[axis] != kFourier) == t.has_walls(),
            "Fourier series on all axes or on none");
  }
  require(t.inner == 1 || (rank == 1 && t.kind == Kind::kComplex), "contiguous rows");
  require(!t.has_walls() || (t.reads_real() && t.factor == kReciprocalFactor), "a solve for walls");
  validate_blocks(t, t.in, t.reads_real());
  validate_blocks(t, t.out, t.writes_real());
  times(t.in_cells(), 1), times(t.out_cells(), 1);
  if (t.factor != kNoFactor) validate_factors(t);
  return t;
}

int64_t Transform::modes(size_t axis) const {
  const bool halved = kind != Kind::kComplex && !has_walls() && axis + 1 == lengths.size();
  return halved ? lengths[axis] / 2 + 1 : lengths[axis];
}

int64_t Transform::cells(Blocks blocks, bool real) const {
  int64_t count = times(times(outer, inner), blocks.padded());
  for (size_t axis = 1; axis < lengths.size(); ++axis) {
    count = times(count, real ? lengths[axis] : modes(axis));
  }
  return count;
}

int64_t Transform::factor_cells() const {
  return factor_shape[0] * factor_shape[1] * factor_shape[2] * factor_shape[3];
}

bool is_smooth(int64_t length) {
  if (length < 1) return false;
  for (int prime : {2, 3, 5, 7}) {
    while (length % prime == 0) length /= prime;
  }
  return length == 1;
}

}  // namespace frazil::fft::codegen
