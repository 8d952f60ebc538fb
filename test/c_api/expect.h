/* What the C tests share. */
#ifndef KILN_TEST_C_API_EXPECT_H_
#define KILN_TEST_C_API_EXPECT_H_

#include <stdio.h>
#include <string.h>

#include "kiln/kiln.h"

static __thread int failures = 0;

#define EXPECT(condition) expect(condition, #condition, __LINE__)
#define EXPECT_REFUSAL(call, status, start) EXPECT(refused(call, status, start))

static void expect(int holds, const char* text, int line) {
  if (holds) return;
  printf("line %d: expected %s (last error: %s)\n", line, text, kiln_last_error_message());
  ++failures;
}

static int refused(kiln_status returned, kiln_status status, const char* start) {
  return returned == status && kiln_last_error_code() == status &&
         strncmp(kiln_last_error_message(), start, strlen(start)) == 0;
}

static uint16_t bf16_of(float value) {
  uint32_t bits = 0;
  memcpy(&bits, &value, sizeof bits);
  return (uint16_t)(bits >> 16);
}

#endif /* KILN_TEST_C_API_EXPECT_H_ */
