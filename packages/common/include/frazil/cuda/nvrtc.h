// Compiles CUDA source at run time. The target must have been given to frazil_use_cuda(nvrtc).
#pragma once

#include <cuda_runtime_api.h>
#include <nvrtc.h>

#include <stdexcept>
#include <string>
#include <vector>

#include "frazil/cuda/check.h"
#include "frazil/cuda/library.h"
#include "frazil/disk_cache.h"
#include "frazil/handle.h"

namespace frazil::cuda {

// Makes cubins for one architecture, such as 90 for sm_90. Any thread may call it.
class Nvrtc {
 public:
  // The source is C++17, in which a function is a device function unless it says otherwise.
  explicit Nvrtc(int architecture, std::vector<std::string> options = {})
      : architecture_(architecture), options_(std::move(options)) {
    // Hopper's own instructions need a cubin that only Hopper runs, which it is anyway.
    const std::string target = std::to_string(architecture) + (architecture == 90 ? "a" : "");
    // The stack's limit is the whole process's, and any child that was started during a
    // compilation would inherit it.
    options_.insert(options_.end(),
                    {"--std=c++17", "--device-as-default-execution-space",
                     "--modify-stack-limit=false", "--gpu-architecture=sm_" + target});
#if CUDART_VERSION >= 13000
    options_.push_back("--no-cache");  // NVRTC would keep a second copy in the driver's cache.
#endif
  }

  std::string compile(const std::string& source) const {
    nvrtcProgram program;
    check_status(FRAZIL_CUDA_FUNCTION(nvrtc, nvrtcCreateProgram)(&program, source.c_str(),
                                                                 "kernel.cu", 0, nullptr, nullptr));
    const Handle<nvrtcProgram, destroy> owner(program);
    std::vector<const char*> words;
    for (const std::string& option : options_) words.push_back(option.c_str());

    const nvrtcResult status =
        FRAZIL_CUDA_FUNCTION(nvrtc, nvrtcCompileProgram)(program, words.size(), words.data());
    size_t size = 0;
    if (status == NVRTC_ERROR_INVALID_OPTION) {
      check_status(status, "This NVRTC does not know sm_" + std::to_string(architecture_) +
                               "; `frazil doctor` says which CUDA version the GPU needs.");
    } else if (status != NVRTC_SUCCESS) {
      check_status(FRAZIL_CUDA_FUNCTION(nvrtc, nvrtcGetProgramLogSize)(program, &size));
      std::string log(size, '\0');
      check_status(FRAZIL_CUDA_FUNCTION(nvrtc, nvrtcGetProgramLog)(program, log.data()));
      check_status(status, log);
    }
    check_status(FRAZIL_CUDA_FUNCTION(nvrtc, nvrtcGetCUBINSize)(program, &size));
    std::string cubin(size, '\0');
    check_status(FRAZIL_CUDA_FUNCTION(nvrtc, nvrtcGetCUBIN)(program, cubin.data()));
    return cubin;
  }

  // The same, unless `cache` has it for this release of NVRTC and these options.
  std::string compile(const std::string& source, DiskCache& cache) const {
    int major = 0, minor = 0;
    check_status(FRAZIL_CUDA_FUNCTION(nvrtc, nvrtcVersion)(&major, &minor));
    std::string key = "nvrtc " + std::to_string(major) + "." + std::to_string(minor);
    for (const std::string& option : options_) key += " " + option;
    key += "\n" + source;
    if (auto cubin = cache.load(key)) return *cubin;
    std::string cubin = compile(source);
    cache.store(key, cubin);
    return cubin;
  }

 private:
  static void check_status(nvrtcResult status, const std::string& log = "") {
    if (status == NVRTC_SUCCESS) return;
    throw std::runtime_error(std::string("compiling a GPU kernel failed: ") +
                             FRAZIL_CUDA_FUNCTION(nvrtc, nvrtcGetErrorString)(status) + "\n" + log);
  }

  static void destroy(nvrtcProgram program) {
    FRAZIL_CUDA_FUNCTION(nvrtc, nvrtcDestroyProgram)(&program);
  }

  int architecture_;
  std::vector<std::string> options_;
};

inline int device_attribute(cudaDeviceAttr attribute, int device) {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, attribute, device), "a GPU query");
  return value;
}

// 90 for sm_90.
inline int architecture_of(int device) {
  return 10 * device_attribute(cudaDevAttrComputeCapabilityMajor, device) +
         device_attribute(cudaDevAttrComputeCapabilityMinor, device);
}

}  // namespace frazil::cuda
