// Builds a CUDA graph by stream capture, giving each launch only the dependencies that it needs.
#include "cuda/replay/capture.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>

namespace frazil::tensor::cuda {
namespace {

using Nodes = std::vector<cudaGraphNode_t>;

constexpr char kDoing[] = "capturing a CUDA graph";

void destroy_graph(cudaGraph_t graph) { cudaGraphDestroy(graph); }

// CUDA 13 gave the plain names to these forms.
#if CUDART_VERSION < 13000
#define cudaStreamUpdateCaptureDependencies cudaStreamUpdateCaptureDependencies_v2
#undef cudaStreamGetCaptureInfo
#define cudaStreamGetCaptureInfo cudaStreamGetCaptureInfo_v3
#endif

void continue_from(cudaStream_t stream, Nodes nodes) {
  check(cudaStreamUpdateCaptureDependencies(stream, nodes.data(), nullptr, nodes.size(),
                                            cudaStreamSetCaptureDependencies),
        kDoing);
}

Nodes last_nodes(cudaStream_t stream) {
  cudaStreamCaptureStatus status;
  const cudaGraphNode_t* nodes = nullptr;
  const cudaGraphEdgeData* edges = nullptr;
  size_t count = 0;
  check(cudaStreamGetCaptureInfo(stream, &status, nullptr, nullptr, &nodes, &edges, &count),
        kDoing);
  return Nodes(nodes, nodes + count);
}

bool is_kernel(cudaGraphNode_t node) {
  cudaGraphNodeType type;
  check(cudaGraphNodeGetType(node, &type), kDoing);
  return type == cudaGraphNodeTypeKernel;
}

void tidy(Nodes& nodes) {
  std::sort(nodes.begin(), nodes.end());
  nodes.erase(std::unique(nodes.begin(), nodes.end()), nodes.end());
}

void dump(cudaGraph_t graph) {
  static std::atomic<int> count{0};
  const char* folder = std::getenv("FRAZIL_DUMP_GRAPHS");
  if (!folder || !*folder) return;
  const std::string path =
      std::string(folder) + "/" + std::to_string(getpid()) + "-" + std::to_string(count++) + ".dot";
  check(cudaGraphDebugDotPrint(graph, path.c_str(), cudaGraphDebugDotFlagsVerbose),
        "writing a CUDA graph to the folder FRAZIL_DUMP_GRAPHS");
}

}  // namespace

Graph capture(DeviceContext& context, const Tape& tape, size_t begin, size_t end,
              const std::vector<std::vector<int>>& follows, const std::vector<int64_t>& bases) {
  const cudaStream_t stream = context.queue.idle_stream();
  // Relaxed, so that other threads may go on using CUDA.
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed), kDoing);
  bool whole = true;
  try {
    std::vector<Nodes> ends(end - begin);  // Of each entry, until another follows it.
    std::vector<bool> followed(end - begin);
    for (size_t i = begin; i < end; ++i) {
      Nodes before;
      for (size_t earlier : follows[i]) {
        if (earlier < begin) continue;
        before.insert(before.end(), ends[earlier - begin].begin(), ends[earlier - begin].end());
        followed[earlier - begin] = true;
      }
      tidy(before);
      const bool early = !before.empty() && std::all_of(before.begin(), before.end(), is_kernel);
      continue_from(stream, std::move(before));
      tape.launch(i, bases, early, stream);
      ends[i - begin] = last_nodes(stream);
    }
    Nodes loose;
    for (size_t i = 0; i < ends.size(); ++i) {
      if (!followed[i]) loose.insert(loose.end(), ends[i].begin(), ends[i].end());
    }
    tidy(loose);
    continue_from(stream, std::move(loose));
  } catch (const std::exception&) {
    whole = false;
  }
  cudaGraph_t graph = nullptr;
  whole &= cudaStreamEndCapture(stream, &graph) == cudaSuccess;
  const auto owner =
      graph ? Handle<cudaGraph_t, destroy_graph>(graph) : Handle<cudaGraph_t, destroy_graph>();
  if (whole) dump(graph);
  cudaGraphExec_t executable;
  if (whole && cudaGraphInstantiate(&executable, graph, 0) == cudaSuccess) return Graph(executable);
  cudaGetLastError();
  return {};
}

}  // namespace frazil::tensor::cuda
