#include "bindings/lineage.h"

#include <Python.h>

#include <algorithm>

namespace frazil::tensor {
namespace {

// Of a longer chain of living copies, a handle knows the first ones and its own source.
constexpr size_t kMaxSources = 8;

}  // namespace

Region Region::of_slice(const Shape& starts, const Shape& steps, const Shape& sizes) {
  Region region;
  for (size_t i = 0; i < std::min({starts.size(), steps.size(), sizes.size()}); ++i) {
    const int64_t end = starts[i] + (std::max<int64_t>(sizes[i], 1) - 1) * steps[i];
    region.first.push_back(std::min(starts[i], end));
    region.last.push_back(std::max(starts[i], end));
  }
  return region;
}

bool Region::overlaps(const Region& other) const {
  for (size_t i = 0; i < std::min(first.size(), other.first.size()); ++i) {
    if (last[i] < other.first[i] || other.last[i] < first[i]) return false;
  }
  return true;
}

void Region::include(const Region& other) {
  if (first.size() != other.first.size()) *this = {};
  for (size_t i = 0; i < first.size(); ++i) {
    first[i] = std::min(first[i], other.first[i]);
    last[i] = std::max(last[i], other.last[i]);
  }
}

void Lineage::Copies::reset() {
  ++version;
  if (is_suspect) return;  // The new value may have been computed from the old.
  if (!unread.empty()) unread.clear();
  dropped = false;
}

bool Lineage::Copies::are_unread_in(const Region& region) const {
  if (unread.empty() || !bounds.overlaps(region)) return false;
  // Another thread may be half way through `x[i] += 1`.
  const unsigned long thread = PyThread_get_thread_ident();
  return std::any_of(unread.begin(), unread.end(), [&](const auto& entry) {
    return entry.second.thread == thread && entry.second.region->overlaps(region);
  });
}

std::vector<Lineage::Suspect>& Lineage::suspects() {
  thread_local std::vector<Suspect> list;
  return list;
}

void Lineage::suspect(const Region& region, const Spec& spec) {
  if (!copies_->dropped && !copies_->are_unread_in(region)) return;
  copies_->is_suspect = true;
  for (Suspect& known : suspects()) {
    if (known.copies == copies_) return known.region.include(region);
  }
  suspects().push_back({copies_, region, spec});
}

std::optional<Spec> Lineage::missed_write(bool is_final) {
  std::vector<Suspect>& list = suspects();
  for (size_t i = list.size(); i-- > 0;) {
    Copies& copies = *list[i].copies;
    const bool is_unread = !copies.dropped && copies.are_unread_in(list[i].region);
    if (is_unread && !is_final) continue;
    const Suspect settled = std::move(list[i]);
    list.erase(list.begin() + i);
    copies.is_suspect = false;
    if (!is_unread && !copies.dropped) continue;
    copies.unread.clear();
    copies.dropped = false;
    return settled.spec;
  }
  return std::nullopt;
}

Lineage::~Lineage() {
  if (unread_) clear_write(true);
}

void Lineage::take_from(Lineage& source, Region region, bool snapshot) {
  for (const Source& earlier : source.sources_) {
    if (!earlier.copies.expired() && sources_.size() + 1 < kMaxSources) sources_.push_back(earlier);
  }
  if (!source.copies_) source.copies_ = std::make_shared<Copies>();
  sources_.push_back({source.copies_, std::make_shared<const Region>(std::move(region)),
                      snapshot ? source.copies_->version : 0});
}

std::optional<Lineage::Part> Lineage::part_of(const Lineage& source) const {
  if (!source.copies_) return std::nullopt;
  for (const Source& own : sources_) {
    if (own.copies.lock() == source.copies_ &&
        (!own.version || own.version == source.copies_->version)) {
      return Part{*own.region, own.version != 0};
    }
  }
  return std::nullopt;
}

void Lineage::forget_sources() {
  note_read();
  sources_.clear();
}

void Lineage::note_write() {
  unread_ = true;
  for (const Source& source : sources_) {
    const std::shared_ptr<Copies> copies = source.copies.lock();
    if (!copies || (source.version && source.version != copies->version)) continue;
    if (copies->unread.empty()) copies->bounds = *source.region;
    copies->bounds.include(*source.region);
    copies->unread[this] = {source.region, PyThread_get_thread_ident()};
  }
}

void Lineage::clear_write(bool dropped) {
  unread_ = false;
  for (const Source& source : sources_) {
    const std::shared_ptr<Copies> copies = source.copies.lock();
    if (copies && copies->unread.erase(this)) copies->dropped |= dropped;
  }
}

}  // namespace frazil::tensor
