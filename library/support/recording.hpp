// Work on a stream of its own, recorded once and run many times: a graph where the back end has
// them.
#pragma once

#include <functional>
#include <utility>

#include "kiln/host/runtime.hpp"
#include "kiln/reference/device_buffer.hpp"

namespace kiln::test {

#if defined(KILN_BACKEND_EMULATOR)

class Recording {
 public:
  explicit Recording(std::function<Status(Stream)> work) : work_(std::move(work)) {}

  Status run() const { return work_(nullptr); }

 private:
  std::function<Status(Stream)> work_;
};

#else

class Recording {
 public:
  // Throws if the work fails, or does what a capture forbids.
  explicit Recording(const std::function<Status(Stream)>& work) {
    reference::throw_if_error(runtime::create_stream(stream_));
    const auto stream = runtime::native(stream_);
    require(KILN_GPU(StreamBeginCapture)(stream, KILN_GPU(StreamCaptureModeGlobal)));
    const Status status = work(stream_);
    KILN_GPU(Graph_t) graph = nullptr;
    const auto ended = KILN_GPU(StreamEndCapture)(stream, &graph);
    reference::throw_if_error(status);
    require(ended);
    require(KILN_GPU(GraphInstantiateWithFlags)(&graph_, graph, 0));
    require(KILN_GPU(GraphDestroy)(graph));
  }
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;
  ~Recording() {
    static_cast<void>(KILN_GPU(GraphExecDestroy)(graph_));
    static_cast<void>(runtime::destroy_stream(stream_));
  }

  // Returns when it is done.
  Status run() const {
    const auto error = KILN_GPU(GraphLaunch)(graph_, runtime::native(stream_));
    KILN_RETURN_IF_ERROR(runtime::check(error, "launching a graph"));
    return runtime::synchronize(stream_);
  }

 private:
  static void require(KILN_GPU(Error_t) error) {
    reference::throw_if_error(runtime::check(error, "capturing a graph"));
  }

  Stream stream_ = nullptr;
  KILN_GPU(GraphExec_t) graph_ = nullptr;
};

#endif

}  // namespace kiln::test
