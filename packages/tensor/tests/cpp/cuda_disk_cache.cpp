#include <stdlib.h>

#include <catch2/catch_test_macros.hpp>
#include <fstream>
#include <thread>
#include <vector>

#include "frazil/disk_cache.h"

using frazil::DiskCache;
namespace fs = std::filesystem;

namespace {

struct Folder {
  std::string path = (fs::temp_directory_path() / "frazil-cache-XXXXXX").string();
  Folder() { REQUIRE(mkdtemp(path.data())); }
  ~Folder() { fs::remove_all(path); }
};

}  // namespace

TEST_CASE("an entry outlives the cache object, and a damaged one is a miss") {
  Folder folder;
  const std::string value("a\0b", 3);
  DiskCache(folder.path, 1 << 20).store("key", value);
  DiskCache cache(folder.path, 1 << 20);
  CHECK(cache.load("key") == value);
  CHECK(!cache.load("other"));

  const fs::path file = fs::directory_iterator(folder.path)->path();
  for (size_t at = 0, size = fs::file_size(file); at < size; ++at) {
    std::fstream(file, std::ios::in | std::ios::out).seekp(at).put('~');
    CHECK(!cache.load("key"));
    fs::resize_file(file, at);
    CHECK(!cache.load("key"));
    cache.store("key", value);
  }
  CHECK(cache.load("key") == value);
}

TEST_CASE("the cache stays within its limit and leaves other files alone") {
  Folder folder;
  std::ofstream(folder.path + "/notes.txt") << "mine";
  DiskCache cache(folder.path, 20000);
  for (int i = 0; i < 100; ++i) cache.store(std::to_string(i), std::string(1000, 'x'));
  uintmax_t total = 0;
  for (const auto& entry : fs::directory_iterator(folder.path)) total += entry.file_size();
  CHECK(total <= 20000);
  CHECK(total > 10000);
  CHECK(fs::exists(folder.path + "/notes.txt"));
}

TEST_CASE("a folder that cannot be made gives misses") {
  Folder folder;
  std::ofstream(folder.path + "/file") << "not a folder";
  DiskCache cache(folder.path + "/file/cache", 1 << 20);
  cache.store("key", "value");
  CHECK(!cache.load("key"));
}

TEST_CASE("concurrent writers leave one whole value") {
  Folder folder;
  DiskCache cache(folder.path, 1 << 30);
  std::vector<std::thread> writers;
  for (char letter : {'a', 'b', 'c'}) {
    writers.emplace_back([&cache, letter] {
      for (int i = 0; i < 20; ++i) cache.store("key", std::string(50000, letter));
    });
  }
  for (auto& writer : writers) writer.join();
  const std::string value = cache.load("key").value();
  CHECK(value == std::string(50000, value[0]));
}
