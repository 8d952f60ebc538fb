#include "support/guarded_buffer.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <system_error>

namespace kiln::test {
namespace {

using reference::throw_if_error;

// Not a power of two, so that no tensor is aligned better than it was asked to be.
constexpr std::int64_t kGuardBytes = 4096 + 16;

std::vector<ByteRange> with_guards(std::vector<ByteRange> ranges, Role role) {
  const std::int64_t tail = kEmulated && role == Role::kInput ? 0 : kGuardBytes;
  for (ByteRange& range : ranges) {
    range = {(range.begin - kGuardBytes) & -16, (range.end + tail + 15) & -16};
  }
  return ranges;
}

ByteRange hull(const std::vector<ByteRange>& ranges) {
  return {std::ranges::min(ranges, {}, &ByteRange::begin).begin,
          std::ranges::max(ranges, {}, &ByteRange::end).end};
}

}  // namespace

ReservedMemory::ReservedMemory(std::size_t bytes) {
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  const std::size_t usable = (bytes + page - 1) / page * page;
  mapped_bytes_ = usable + page;
  mapping_ = mmap(nullptr, mapped_bytes_, PROT_READ | PROT_WRITE,
                  MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapping_ == MAP_FAILED) throw std::system_error(errno, std::generic_category(), "mmap");
  std::byte* end = static_cast<std::byte*>(mapping_) + usable;
  mprotect(end, page, PROT_NONE);
  data_ = end - bytes;
}

ReservedMemory::~ReservedMemory() { munmap(mapping_, mapped_bytes_); }

GuardedBuffer::GuardedBuffer(const std::vector<ByteRange>& ranges, Role role, int poison_byte)
    : ranges_(with_guards(ranges, role)),
      whole_(hull(ranges_)),
      poison_(poison_byte),
      host_(whole_.size()),
      device_(whole_.size()) {
  poison();
}

void GuardedBuffer::upload() {
  for (const ByteRange& range : ranges_) {
    throw_if_error(runtime::copy(device() + range.begin, host() + range.begin, range.size()));
  }
}

void GuardedBuffer::download() {
  for (const ByteRange& range : ranges_) {
    throw_if_error(runtime::copy(host() + range.begin, device() + range.begin, range.size()));
  }
}

void GuardedBuffer::poison() {
  for (const ByteRange& range : ranges_) {
    std::memset(host() + range.begin, poison_, range.size());
    throw_if_error(runtime::fill_async(device() + range.begin, poison_, range.size(), nullptr));
  }
  throw_if_error(runtime::synchronize(nullptr));
}

std::optional<std::int64_t> GuardedBuffer::first_written() const {
  for (const ByteRange& range : ranges_) {
    const std::byte* end = host() + range.end;
    const std::byte* found = std::find_if(end - range.size(), end, [&](std::byte byte) {
      return byte != static_cast<std::byte>(poison_);
    });
    if (found != end) return found - host();
  }
  return std::nullopt;
}

bool GuardedBuffer::device_matches_host() const {
  return std::ranges::all_of(ranges_, [&](const ByteRange& range) {
    std::vector<std::byte> actual(range.size());
    throw_if_error(runtime::copy(actual.data(), device() + range.begin, range.size()));
    return std::memcmp(actual.data(), host() + range.begin, range.size()) == 0;
  });
}

std::vector<std::byte> GuardedBuffer::snapshot(ByteRange wanted) const {
  std::vector<std::byte> copy(wanted.size(), static_cast<std::byte>(poison_));
  for (const ByteRange& range : ranges_) {
    const std::int64_t begin = std::max(range.begin, wanted.begin);
    const std::int64_t end = std::min(range.end, wanted.end);
    if (begin < end) std::copy(host() + begin, host() + end, copy.begin() + (begin - wanted.begin));
  }
  return copy;
}

}  // namespace kiln::test
