/* Device memory for the C test, on any back end. A failure ends the program. */
#ifndef KILN_TEST_C_API_DEVICE_MEMORY_H_
#define KILN_TEST_C_API_DEVICE_MEMORY_H_

#include <stddef.h> /* NOLINT(modernize-deprecated-headers): this is C. */

#ifdef __cplusplus
extern "C" {
#endif

void* to_device(const void* host, size_t bytes);
void to_host(void* host, const void* device, size_t bytes);
void release(void* device);

#ifdef __cplusplus
}
#endif

#endif /* KILN_TEST_C_API_DEVICE_MEMORY_H_ */
