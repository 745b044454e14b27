// Reads, writes and evicts the disk cache's files.
#include "frazil/disk_cache.h"

#include <stdlib.h>
#include <unistd.h>

#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <fstream>
#include <sstream>
#include <string_view>
#include <tuple>
#include <vector>

namespace frazil {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t kMaxPackageBytes = uint64_t{512} << 20;
constexpr size_t kDigestLength = 16;
constexpr std::string_view kPrefix = "entry-";

// FNV-1a. Unlike std::hash, it is the same in every build that shares the folder.
std::string digest(std::string_view bytes) {
  uint64_t hash = 0xcbf29ce484222325;
  for (unsigned char byte : bytes) hash = (hash ^ byte) * 0x100000001b3;
  char text[kDigestLength + 1];
  std::snprintf(text, sizeof text, "%016" PRIx64, hash);
  return text;
}

// An entry is this header, the value, and the digest of both.
std::string header(const std::string& key) { return std::to_string(key.size()) + "\n" + key; }

fs::path folder_of(const char* name) {
  // Set but empty, it turns the cache off.
  if (const char* root = getenv("FRAZIL_CACHE_DIR")) return *root ? fs::path(root) / name : "";
  if (const char* root = getenv("XDG_CACHE_HOME"); root && *root) {
    return fs::path(root) / "frazil" / name;
  }
  const char* home = getenv("HOME");
  return home && *home ? fs::path(home) / ".cache/frazil" / name : "";
}

}  // namespace

DiskCache DiskCache::of_package(const char* name) { return {folder_of(name), kMaxPackageBytes}; }

fs::path DiskCache::path_of(const std::string& key) const {
  return folder_ / (std::string(kPrefix) + digest(key));
}

std::optional<std::string> DiskCache::load(const std::string& key) const {
  if (folder_.empty()) return std::nullopt;
  const fs::path path = path_of(key);
  std::ostringstream content;
  content << std::ifstream(path, std::ios::binary).rdbuf();
  const std::string entry = content.str(), start = header(key);
  if (entry.size() < start.size() + kDigestLength) return std::nullopt;
  const std::string_view body(entry.data(), entry.size() - kDigestLength);
  if (body.substr(0, start.size()) != start || entry.substr(body.size()) != digest(body)) {
    return std::nullopt;
  }
  std::error_code ignored;
  fs::last_write_time(path, fs::file_time_type::clock::now(), ignored);
  return std::string(body.substr(start.size()));
}

void DiskCache::store(const std::string& key, const std::string& value) {
  if (folder_.empty()) return;
  std::error_code ignored;
  fs::create_directories(folder_, ignored);
  const fs::path path = path_of(key);
  std::string temporary = path.string() + ".XXXXXX";
  const int file = mkstemp(temporary.data());
  if (file < 0) return;
  std::string entry = header(key) + value;
  entry += digest(entry);
  const bool whole = write(file, entry.data(), entry.size()) == static_cast<ssize_t>(entry.size());
  if (close(file) != 0 || !whole || std::rename(temporary.c_str(), path.c_str()) != 0) {
    fs::remove(temporary, ignored);
    return;
  }
  // A sweep lists the whole folder, so it runs on the first store and then only as often as the
  // room that it leaves requires.
  if ((written_since_sweep_ += entry.size()) > max_bytes_ / 8) {
    written_since_sweep_ = 0;
    sweep();
  }
}

// Removes the entries that were used longest ago, until an eighth of the limit is free.
void DiskCache::sweep() const {
  std::vector<std::tuple<fs::file_time_type, uint64_t, fs::path>> entries;
  uint64_t total = 0;
  std::error_code error;
  for (fs::directory_iterator it(folder_, error), end; !error && it != end; it.increment(error)) {
    if (it->path().filename().string().rfind(kPrefix, 0) != 0) continue;
    std::error_code gone;
    const uint64_t size = it->file_size(gone);
    if (gone) continue;
    entries.emplace_back(it->last_write_time(gone), size, it->path());
    total += size;
  }
  std::sort(entries.begin(), entries.end());
  for (const auto& [time, size, path] : entries) {
    if (total <= max_bytes_ - max_bytes_ / 8) break;
    fs::remove(path, error);
    total -= size;
  }
}

}  // namespace frazil
