// Notices a write that is lost because it went to a copy, as in `x[0][0] = 1`.
//
// Slices and reshapes behave as copies, where NumPy's and PyTorch's share memory. A program that
// writes to one and then reads it means a copy. One that drops it unread, or computes a value from
// the source first, may not, and is refused. All of this needs the GIL.
#pragma once

#include <memory>
#include <optional>
#include <unordered_map>
#include <vector>

#include "graph/array.h"

namespace frazil::tensor {

// A box around part of a tensor, with both ends included. Without axes it is the whole.
struct Region {
  Shape first, last;

  static Region of_slice(const Shape& starts, const Shape& steps, const Shape& sizes);
  bool overlaps(const Region& other) const;
  void include(const Region& other);
};

// What one handle was taken from, and the unread writes to the handles that were taken from it.
class Lineage {
 public:
  Lineage() = default;
  Lineage(Lineage&&) = default;
  ~Lineage();

  // A snapshot stands for its source only until that is next assigned.
  void take_from(Lineage& source, Region region, bool snapshot);
  void forget_sources();
  // The part of `source` that this stands for, if any, and whether as a snapshot.
  struct Part {
    Region region;
    bool is_snapshot;
  };
  std::optional<Part> part_of(const Lineage& source) const;
  bool has_sources() const { return !sources_.empty(); }

  void note_write();
  void note_read() {
    if (unread_) clear_write(false);
  }
  bool has_unread_write() const { return unread_; }
  void note_new_value() {
    if (copies_) copies_->reset();
  }
  // Notes a use of this part of the handle, whose value is like `spec`.
  void note_use(const Region& region, const Spec& spec) {
    if (copies_ && (copies_->dropped || !copies_->unread.empty())) suspect(region, spec);
  }
  // The spec of a handle that this thread has used and that has missed a write, reported once. A
  // copy that is still alive may yet be read, and counts only if `is_final`.
  static std::optional<Spec> missed_write(bool is_final);

 private:
  struct Write {
    std::shared_ptr<const Region> region;
    unsigned long thread;
  };
  struct Copies {
    std::unordered_map<const Lineage*, Write> unread;
    Region bounds;         // Of all in `unread`.
    bool dropped = false;  // A copy was freed with an unread write.
    bool is_suspect = false;
    uint64_t version = 1;

    void reset();
    bool are_unread_in(const Region& region) const;
  };
  struct Source {
    std::weak_ptr<Copies> copies;
    std::shared_ptr<const Region> region;
    uint64_t version;  // Zero unless this is a snapshot.
  };

  struct Suspect {
    std::shared_ptr<Copies> copies;
    Region region;
    Spec spec;
  };

  static std::vector<Suspect>& suspects();
  void suspect(const Region& region, const Spec& spec);
  void clear_write(bool dropped);

  std::shared_ptr<Copies> copies_;
  std::vector<Source> sources_;
  bool unread_ = false;
};

}  // namespace frazil::tensor
