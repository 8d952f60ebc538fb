// Fibers, on Boost.Context's lowest layer. Its `fiber` class would unwind every lane of a faulted
// launch; a sleeping lane owns nothing, so its stack is simply used again.
#pragma once

#include <boost/context/detail/fcontext.hpp>
#include <cstddef>
#include <span>

#include "stack_notes.hpp"

namespace kiln::emulator {

// A place where execution can go on: a lane's, or that of the CPU thread that runs the lanes.
class Fiber {
 public:
  // `body` starts at the first switch to this fiber, and must not return.
  void start(std::span<std::byte> stack, void (*body)());

  // Called on this fiber. Returns when another one switches back.
  void switch_to(const Fiber& next) {
    notes_.leave_for(next.notes_);
    // Unlike jump_fcontext this ends in a return, which keeps the CPU's return predictor in step.
    boost::context::detail::ontop_fcontext(next.context_, this, remember_context);
  }

 private:
  using Transfer = boost::context::detail::transfer_t;

  static Transfer remember_context(Transfer from);

  boost::context::detail::fcontext_t context_ = nullptr;
  [[no_unique_address]] StackNotes notes_;
};

// Stacks in one mapping. Guard pages would cost two mappings a lane, and a many-core machine would
// run into vm.max_map_count.
class Stacks {
 public:
  static constexpr std::size_t kBytes = 256 << 10;

  explicit Stacks(std::size_t count);
  ~Stacks();
  Stacks(const Stacks&) = delete;
  Stacks& operator=(const Stacks&) = delete;

  std::size_t size() const { return count_; }
  std::span<std::byte> operator[](std::size_t index) const;

 private:
  std::size_t count_;
  std::byte* memory_;
};

}  // namespace kiln::emulator
