// Routine, something that can be launched (a generated kernel or a library's algorithm); Command,
// one launch of it with its arguments; and the cache of routines.
#pragma once

#include <future>
#include <memory>
#include <string>
#include <unordered_map>

#include "cuda/runtime/faults.h"
#include "kernel/view.h"

namespace frazil::tensor::cuda {

// For our own kernels. Libraries choose theirs.
struct Grid {
  dim3 blocks, threads;
  int shared_bytes = 0;
  // The kernel may start before the previous one has ended, if it is one that then waits for it.
  bool early = false;
};

using Words = std::vector<int64_t>;

// All methods need Queue::Lock, unless they say otherwise.
class Routine {
 public:
  virtual ~Routine() = default;

  // Waits at most so long for its compiler, and says whether that has ended. Needs no lock.
  virtual bool is_built(std::chrono::milliseconds /*patience*/) const { return true; }
  // Waits for the compiler and loads the code, so that run() has only to launch. False if a library
  // turns out not to support the problem.
  virtual bool load() { return true; }
  virtual bool is_loaded() const { return true; }
  // load() has thrown, perhaps for lack of memory, and a new routine may do better.
  virtual bool has_failed() const { return false; }

  // Whether it is a library's, and so may use the GPU's tensor memory.
  virtual bool is_library() const { return false; }
  // Whether it uses streams and memory of its library's own, so that a graph must not run two such
  // launches at once.
  virtual bool shares_library_state() const { return false; }

  // Throws if the kernel cannot be launched so.
  virtual void validate(const Grid&) {}
  virtual size_t workspace_bytes() const { return 0; }
  virtual void run(const Words& words, const Grid& grid, void* workspace, cudaStream_t stream) = 0;
};
using RoutinePtr = std::shared_ptr<Routine>;

struct Command {
  struct Access {
    Buffer* buffer;
    bool writes;
  };

  Command(RoutinePtr routine) : routine(std::move(routine)) {}
  // Adds the address of `view` as a word, or zero if it has no buffer.
  void add(const View& view, bool writes) {
    words.push_back(view.buffer ? reinterpret_cast<int64_t>(view.data()) : 0);
    if (view.buffer) accesses.push_back({view.buffer.get(), writes});
  }

  RoutinePtr routine;
  Words words;  // The routine's arguments. All addresses are among them.
  // The ranges of words that may hold any bits. Elsewhere, what looks like an address is one.
  std::vector<std::pair<size_t, size_t>> constants;
  Grid grid;
  std::vector<Access> accesses;
  FaultUse fault = FaultUse::None;
};

// When it is full, it drops the routines that no recording holds. The caller must hold Queue::Lock.
class RoutineCache {
 public:
  explicit RoutineCache(const Queue& queue, size_t room = 2048) : queue_(queue), room_(room) {}

  template <class Make>
  RoutinePtr get(const std::string& key, Make make) {
    const auto found = routines_.find(key);
    if (found != routines_.end() && !found->second->has_failed()) return found->second;
    if (routines_.size() >= limit_) {
      // A routine owns its code, which may still be running.
      check(queue_.wait_for_all(), "work on the GPU");
      for (auto entry = routines_.begin(); entry != routines_.end();) {
        entry = entry->second.use_count() <= 1 ? routines_.erase(entry) : std::next(entry);
      }
      limit_ = routines_.size() + room_;
    }
    RoutinePtr routine = make();
    return routines_[key] = std::move(routine);
  }

 private:
  const Queue& queue_;
  std::unordered_map<std::string, RoutinePtr> routines_;
  const size_t room_;
  size_t limit_ = room_;
};

// Runs a job on one of a few threads, which last while there are jobs. Urgent ones go first.
void start_job(std::function<void()> job, bool urgent);

template <class Job>
auto in_background(Job job, bool urgent = false) {
  const auto task = std::make_shared<std::packaged_task<decltype(job())()>>(std::move(job));
  auto result = task->get_future().share();
  start_job([task] { (*task)(); }, urgent);
  return result;
}

}  // namespace frazil::tensor::cuda
