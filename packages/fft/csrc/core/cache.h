// A least-recently-used cache of values that are slow to make. Any thread may call it.
#pragma once

#include <algorithm>
#include <list>
#include <memory>
#include <mutex>
#include <optional>

namespace frazil::fft {

template <class Key, class Value>
class Cache {
 public:
  explicit Cache(size_t capacity) : capacity_(capacity) {}

  // Makes the value from `arguments` unless it is there. Different keys are made side by side, and
  // one that failed is tried again by its next caller.
  //
  // A value that someone holds is never evicted. So values are destroyed only within this function,
  // and never by the thread that lets go of one.
  template <class... Arguments>
  std::shared_ptr<const Value> get(const Key& key, const Arguments&... arguments) {
    const std::shared_ptr<Entry> entry = entry_of(key);
    const std::lock_guard making(entry->mutex);
    if (!entry->value) entry->value.emplace(arguments...);
    return {entry, &*entry->value};
  }

 private:
  struct Entry {
    Key key;
    std::mutex mutex;
    std::optional<Value> value;
  };
  using Entries = std::list<std::shared_ptr<Entry>>;

  std::shared_ptr<Entry> entry_of(const Key& key) {
    Entries evicted;  // Destroyed after the lock, since that may wait for a device.
    const std::lock_guard lock(mutex_);
    const auto found = std::find_if(recent_.begin(), recent_.end(),
                                    [&](const auto& entry) { return entry->key == key; });
    if (found != recent_.end()) {
      recent_.splice(recent_.begin(), recent_, found);
      return *found;
    }
    for (auto end = recent_.end(); end != recent_.begin() && recent_.size() >= capacity_;) {
      const auto oldest = std::prev(end);
      if (oldest->use_count() == 1) {
        evicted.splice(evicted.end(), recent_, oldest);
      } else {
        end = oldest;
      }
    }
    recent_.push_front(std::make_shared<Entry>());
    recent_.front()->key = key;
    return recent_.front();
  }

  const size_t capacity_;
  std::mutex mutex_;
  Entries recent_;
};

}  // namespace frazil::fft
