/* Part of kiln/kiln.h: statuses, and what all families of calls share. */
#ifndef KILN_C_CORE_H_
#define KILN_C_CORE_H_

/* NOLINTBEGIN(modernize-*,readability-identifier-naming): this is C. */
#include <stddef.h>
#include <stdint.h>

/* What lies between them has C's linkage, and is exported under -fvisibility=hidden too. */
#ifdef __cplusplus
#define KILN_C_BEGIN _Pragma("GCC visibility push(default)") extern "C" {
#define KILN_C_END              \
  _Pragma("GCC visibility pop") \
  }
#else
#define KILN_C_BEGIN _Pragma("GCC visibility push(default)")
#define KILN_C_END _Pragma("GCC visibility pop")
#endif

KILN_C_BEGIN

typedef int32_t kiln_status;
enum {
  KILN_OK = 0,
  KILN_INVALID_ARGUMENT = 1, /* The call is wrong. The message starts with the argument's name. */
  KILN_UNSUPPORTED = 2,      /* The call is right, but this build has no kernel for it. */
  KILN_NO_DEVICE = 3,        /* There is no GPU, or no driver for it. */
  KILN_DEVICE_ERROR = 4      /* The runtime or the emulator reported a failure. */
};

/* Of this thread's latest failed call. The text lasts until the thread's next failure. */
kiln_status kiln_last_error_code(void);
const char* kiln_last_error_message(void);

/* "hip", "cuda" or "emulator". */
const char* kiln_backend(void);
/* The targets of this build, such as "gfx942,gfx950". */
const char* kiln_targets(void);
/* The target of the current device, or the one that the emulator plays. */
kiln_status kiln_current_target(const char** name);

enum {
  KILN_DTYPE_FP16 = 1,
  KILN_DTYPE_BF16 = 2,
  KILN_DTYPE_FP32 = 3,
  KILN_DTYPE_E4M3 = 4, /* OCP's FP8 and BF8. */
  KILN_DTYPE_E5M2 = 5,
  KILN_DTYPE_E4M3_FNUZ = 6, /* gfx942's. */
  KILN_DTYPE_E5M2_FNUZ = 7,
  KILN_DTYPE_E2M3 = 8, /* OCP's FP6 and FP4. They occur only in MX blocks. */
  KILN_DTYPE_E2M1 = 9
};

/* v2 is the portable pipeline; v3 is a chip's own schedule. AUTO obeys the environment variable
 * KILN_PIPELINE if that is set, and otherwise takes v3 wherever it applies. GENERAL is v2 on the
 * instance that takes any call, as in a build whose filter left no better one. */
enum {
  KILN_PIPELINE_AUTO = 0,
  KILN_PIPELINE_V2 = 2,
  KILN_PIPELINE_V3 = 3,
  KILN_PIPELINE_GENERAL = 100
};

/* Device memory that a call may overwrite. It needs no initial contents, and serves one call at a
 * time. */
typedef struct kiln_workspace {
  void* data;
  size_t bytes;
} kiln_workspace;

/* The kernel that a call gets. The library owns this struct, and may append to it. */
typedef struct kiln_choice {
  const char* instance;    /* Its name, or NULL if there is none. */
  const char* explanation; /* The choice, and why each better instance lost: a line each. */
  int32_t pipeline;        /* KILN_PIPELINE_V2 or KILN_PIPELINE_V3 */
  int32_t general;         /* 1 for an instance that takes any call, at some cost in speed. */
} kiln_choice;

KILN_C_END
/* NOLINTEND(modernize-*,readability-identifier-naming) */

#endif /* KILN_C_CORE_H_ */
