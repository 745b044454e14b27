// The cache on disk that keeps compiled kernels and plans between runs.
#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

namespace frazil {

// A bounded map from text to bytes that any number of threads and processes may share. An entry
// holds its whole key and a checksum, and appears by rename, so a damaged, colliding or unwritable
// cache gives misses and never a wrong value or an error.
class DiskCache {
 public:
  // An empty path turns the cache off.
  DiskCache(std::filesystem::path folder, uint64_t max_bytes)
      : folder_(std::move(folder)), max_bytes_(max_bytes), written_since_sweep_(max_bytes) {}

  // In $FRAZIL_CACHE_DIR/<name>, or else in frazil/<name> under the user's cache folder.
  static DiskCache of_package(const char* name);

  std::optional<std::string> load(const std::string& key) const;
  void store(const std::string& key, const std::string& value);

 private:
  std::filesystem::path path_of(const std::string& key) const;
  void sweep() const;

  std::filesystem::path folder_;
  uint64_t max_bytes_;
  std::atomic<uint64_t> written_since_sweep_;
};

}  // namespace frazil
