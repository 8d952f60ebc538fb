// Starts fibers, and maps their stacks.
#include "fiber.hpp"

#include <sys/mman.h>

#include "fault.hpp"

namespace kiln::emulator {
namespace {

namespace context = boost::context::detail;

// An odd number of pages and of cache lines, so that the tops of the stacks spread over the sets
// of the TLB and of the caches.
constexpr std::size_t kStride = Stacks::kBytes + 4096 + 9 * 64;

// Only jump_fcontext can enter a new context, so a fiber is entered once and parked.
void park_then_run(context::transfer_t creator) {
  const auto body = *static_cast<void (**)()>(creator.data);
  context::jump_fcontext(creator.fctx, nullptr);
  body();
}

std::byte* map_memory(std::size_t bytes) {
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) fault("cannot map ", bytes, " bytes for the stacks of the lanes");
#if defined(MADV_NOHUGEPAGE)
  madvise(memory, bytes, MADV_NOHUGEPAGE);  // A lane touches only its top few pages.
#endif
  return static_cast<std::byte*>(memory);
}

}  // namespace

void Fiber::start(std::span<std::byte> stack, void (*body)()) {
  notes_.start(stack);
  context_ = context::make_fcontext(stack.data() + stack.size(), stack.size(), park_then_run);
  context_ = context::jump_fcontext(context_, static_cast<void*>(&body)).fctx;
}

Fiber::Transfer Fiber::remember_context(Transfer from) {
  auto* const previous = static_cast<Fiber*>(from.data);
  previous->context_ = from.fctx;
  previous->notes_.has_left();
  return from;
}

Stacks::Stacks(std::size_t count) : count_(count), memory_(map_memory(count * kStride)) {}

Stacks::~Stacks() {
  StackNotes::forget_frames({memory_, count_ * kStride});
  munmap(memory_, count_ * kStride);
}

std::span<std::byte> Stacks::operator[](std::size_t index) const {
  return {memory_ + index * kStride, kBytes};
}

}  // namespace kiln::emulator
