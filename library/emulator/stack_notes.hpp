// What AddressSanitizer must be told about a fiber's stack. Other builds get an empty class.
#pragma once

#include <cstddef>
#include <span>

#if defined(KILN_SANITIZE_ADDRESS)
#include <sanitizer/asan_interface.h>
#endif

namespace kiln::emulator {

#if defined(KILN_SANITIZE_ADDRESS)

class StackNotes {
 public:
  // A lane never returns, so the red zones of its last frames stay marked.
  static void forget_frames(std::span<std::byte> stack) {
    __asan_unpoison_memory_region(stack.data(), stack.size());
  }

  void start(std::span<std::byte> stack) {
    forget_frames(stack);
    bottom_ = stack.data();
    bytes_ = stack.size();
  }

  void leave_for(const StackNotes& next) {
    next_ = &next;
    __sanitizer_start_switch_fiber(&fake_stack_, next.bottom_, next.bytes_);
  }

  // Called on the next fiber's stack. This is how a CPU thread's fiber learns where its own is.
  void has_left() { __sanitizer_finish_switch_fiber(next_->fake_stack_, &bottom_, &bytes_); }

 private:
  const void* bottom_ = nullptr;
  std::size_t bytes_ = 0;
  void* fake_stack_ = nullptr;
  const StackNotes* next_ = nullptr;
};

#else

class StackNotes {
 public:
  static void forget_frames(std::span<std::byte> /*stack*/) {}
  void start(std::span<std::byte> /*stack*/) {}
  void leave_for(const StackNotes& /*next*/) {}
  void has_left() {}
};

#endif

}  // namespace kiln::emulator
