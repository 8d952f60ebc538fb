// Turns upstream's list of products into native calls. The host chooses a kernel for each, and so
// must read the list.
#pragma once

#include <cstddef>
#include <cstring>
#include <string>
#include <vector>

#include "ck_tile/flatmm_adapter.hpp"
#include "kiln/host/runtime.hpp"

namespace kiln::upstream {

inline Status in_group(const Status& status, const std::string& group) {
  if (status.ok()) return {};
  return {status.code(), status.message() + " (in group " + group + ")"};
}

// Reads a list's arrays. For one that the device could write, it first waits for the stream.
class ListReader {
 public:
  ListReader(index_t groups, Stream stream) : groups_(groups), stream_(stream) {}

  template <class T>
  Status read(const char* name, const T* array, std::vector<T>& values) const {
    return read_elements(name, static_cast<const void*>(array), 1, values);
  }

  Status read(const char* name, const ScalePointers& array,
              std::vector<ScalePointer>& values) const {
    values.resize(groups_);
    if (array.element_bytes == 0) return {};
    std::vector<std::byte> bytes;
    KILN_RETURN_IF_ERROR(read_elements(name, array.array, array.element_bytes, bytes));
    for (std::size_t g = 0; g < groups_; ++g)
      values[g] = array.read(&bytes[g * array.element_bytes]);
    return {};
  }

 private:
  template <class T>
  Status read_elements(const char* name, const void* array, std::size_t per_group,
                       std::vector<T>& values) const {
    if (array == nullptr) return invalid_argument(name, "is null");
    values.resize(groups_ * per_group);
    auto* const copy = static_cast<void*>(values.data());
    int owner = kEveryDevice;
    KILN_RETURN_IF_ERROR(runtime::device_of(array, owner));
    if (owner == kHostOnly) {
      std::memcpy(copy, array, values.size() * sizeof(T));
      return {};
    }
    bool capturing = false;
    KILN_RETURN_IF_ERROR(runtime::is_capturing(stream_, capturing));
    if (capturing) {
      return invalid_argument(name, "must be in ordinary host memory while the stream is captured");
    }
    KILN_RETURN_IF_ERROR(runtime::synchronize(stream_));
    return runtime::copy(copy, array, values.size() * sizeof(T));
  }

  std::size_t groups_;
  Stream stream_;
};

inline Status to_native(const grouped_flatmm_traits& traits, const ProductList& list, Stream stream,
                        std::vector<GemmArgs>& natives) {
  KILN_RETURN_IF_ERROR(host::check_at_least("group_count", list.group_count, 0));
  KILN_RETURN_IF_ERROR(check_group_count(traits, list.group_count));
  FlatmmFormat format;
  KILN_RETURN_IF_ERROR(resolve_flatmm_format(format_name(traits), nullptr, format));
  if (list.group_count == 0) return {};

  std::vector<const void*> a, b;
  std::vector<void*> c;
  std::vector<index_t> m, n, k, stride_a, stride_c;
  std::vector<ScalePointer> scale_m, scale_n;
  const ListReader reader(list.group_count, stream);
  for (const Status& status :
       {reader.read("a_ptr", list.a_ptr, a), reader.read("b_shuffle_ptr", list.b_shuffle_ptr, b),
        reader.read("c_ptr", list.c_ptr, c), reader.read("M", list.M, m),
        reader.read("N", list.N, n), reader.read("K", list.K, k),
        reader.read("stride_A", list.stride_A, stride_a),
        reader.read("stride_C", list.stride_C, stride_c),
        reader.read("scale_m", list.scale_m, scale_m),
        reader.read("scale_n", list.scale_n, scale_n)}) {
    KILN_RETURN_IF_ERROR(status);
  }
  for (index_t g = 0; g < list.group_count; ++g) {
    const Product product{a[g],        b[g],        c[g],         m[g],       n[g],      k[g],
                          stride_a[g], stride_c[g], list.k_batch, scale_m[g], scale_n[g]};
    KILN_RETURN_IF_ERROR(resolve_flatmm_format(format_name(traits), c[g], format));
    KILN_RETURN_IF_ERROR(
        in_group(append_product(format, product, {}, 1, natives), std::to_string(g)));
  }
  return {};
}

}  // namespace kiln::upstream
