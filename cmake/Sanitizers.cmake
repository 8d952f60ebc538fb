# Prepares a build for a sanitizer (docs/testing.md). Sets KILN_FIBER_OPTIONS, for code that lanes run.

set(KILN_SANITIZE "" CACHE STRING
    "For the emulator, address (with undefined behaviour) or thread; for CUDA, racecheck")
set(KILN_FIBER_OPTIONS "")
if(KILN_SANITIZE STREQUAL "")
  return()
elseif(KILN_SANITIZE STREQUAL "racecheck" AND KILN_BACKEND STREQUAL "cuda")
  add_compile_definitions(KILN_SANITIZE_RACECHECK)
  return()
elseif(NOT KILN_BACKEND STREQUAL "emulator")
  message(FATAL_ERROR "KILN_SANITIZE is '${KILN_SANITIZE}'. Without KILN_EMULATE=ON it must be "
                      "empty, or for NVIDIA's targets racecheck.")
elseif(KILN_SANITIZE STREQUAL "address")
  set(sanitizers -fsanitize=address,undefined,float-cast-overflow)
  add_compile_definitions(KILN_SANITIZE_ADDRESS _GLIBCXX_ASSERTIONS)
elseif(KILN_SANITIZE STREQUAL "thread")
  set(sanitizers -fsanitize=thread)
  # A cluster's lanes take turns on one thread, and so count as that thread. But their calls do not
  # nest, which would overflow the sanitizer's record of its stack.
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    set(KILN_FIBER_OPTIONS --param=tsan-instrument-func-entry-exit=0)
  else()
    set(KILN_FIBER_OPTIONS -fno-sanitize-thread-func-entry-exit)
  endif()
else()
  message(FATAL_ERROR "KILN_SANITIZE is '${KILN_SANITIZE}', but on the emulator must be address, "
                      "thread or empty.")
endif()
add_compile_options(${sanitizers} -g1)
add_link_options(${sanitizers})
