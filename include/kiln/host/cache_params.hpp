// Checks the description of a cache, and turns it into the kernels' map.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>

#include "kiln/attention.hpp"
#include "kiln/host/checks.hpp"
#include "kiln/kernel/attention/cache.hpp"

namespace kiln::host {

inline Status check_kv_dtype(DataType dtype, DataType kv_dtype) {
  KILN_RETURN_IF_ERROR(check_data_type("kv_dtype", kv_dtype));
  if (kv_dtype == dtype || (bytes_of(kv_dtype) == 1 && bytes_of(dtype) == 2)) return {};
  return invalid_argument("kv_dtype", std::string(name_of(kv_dtype)) + " cannot go with " +
                                          std::string(name_of(dtype)) + " queries");
}

inline Status check_descale(const char* name, const Descale& descale, DataType type) {
  if (descale.data == nullptr || bytes_of(type) == 1) return {};
  return invalid_argument(name, "needs 8-bit inputs, but they are " + std::string(name_of(type)));
}

inline Status check_cache(const KvCache& cache, int batch) {
  KILN_RETURN_IF_ERROR(check_at_least("cache.appended", cache.appended, 0));
  KILN_RETURN_IF_ERROR(check_limit("cache.appended", cache.appended, kMaxLength));
  if (cache.block_table != nullptr) {  // Even an empty call divides by it.
    KILN_RETURN_IF_ERROR(check_at_least("cache.page_size", cache.page_size, 1));
    KILN_RETURN_IF_ERROR(check_limit("cache.page_size", cache.page_size, kMaxLength));
  }
  if (batch == 0) return {};  // Its arrays are empty, and so may be null.
  if (cache.block_table == nullptr) {
    if (cache.page_size != 0) return invalid_argument("cache.page_size", "needs a block table");
    if (cache.slots != nullptr) return check_at_least("cache.entries", cache.entries, 1);
    return cache.entries == kUnknownLength ? Status{}
                                           : check_at_least("cache.entries", cache.entries, batch);
  }
  if (cache.slots != nullptr) {
    return invalid_argument("cache.slots", "cannot be given together with a block table");
  }
  KILN_RETURN_IF_ERROR(check_at_least("cache.table_width", cache.table_width, 0));
  return check_at_least("cache.entries", cache.entries, 1);
}

inline std::array<NamedPointer, 3> pointers_of(const KvCache& cache) {
  return {{{"cache.block_table", cache.block_table, 4, false},
           {"cache.slots", cache.slots, 4, false},
           {"cache.first_keys", cache.first_keys, 4, false}}};
}

inline CacheMap make_cache_map(const KvCache& cache) {
  if (cache.block_table == nullptr) return {cache, {}, kUnknownLength};
  const std::int64_t rows = std::int64_t{cache.table_width} * cache.page_size;
  return {cache, Divisor(cache.page_size),
          static_cast<int>(std::min<std::int64_t>(rows, kMaxLength))};
}

}  // namespace kiln::host
