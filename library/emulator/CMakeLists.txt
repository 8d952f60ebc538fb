find_package(Boost 1.69 QUIET CONFIG COMPONENTS context)
if(NOT Boost_FOUND)
  message(FATAL_ERROR "The emulator needs Boost.Context 1.69 or later. On Debian: apt-get install "
                      "libboost-context-dev. To build for a GPU that is not in this machine, name "
                      "it, as in GPU_TARGETS=sm_90a, and leave KILN_EMULATE off.")
endif()
find_package(Threads REQUIRED)

add_library(
  kiln_emulator STATIC
  allocations.cpp
  arithmetic.cpp
  banks.cpp
  barriers.cpp
  buffer.cpp
  built_targets.cpp
  cluster.cpp
  device.cpp
  fiber.cpp
  lanes.cpp
  matrix.cpp
  mbarrier.cpp
  memory.cpp
  scaled_matrix.cpp
  shared_memory.cpp
  sums.cpp
  tdm.cpp
  tma.cpp
  wgmma.cpp)
set_target_properties(kiln_emulator PROPERTIES POSITION_INDEPENDENT_CODE ON
                                               CXX_VISIBILITY_PRESET hidden)
target_link_libraries(
  kiln_emulator
  PUBLIC kiln_headers
  PRIVATE Boost::context Threads::Threads)
# Without -fno-trapping-math, GCC does not vectorise the decoding of fp16.
target_compile_options(kiln_emulator PRIVATE -fno-trapping-math $<$<NOT:$<CONFIG:Debug>>:-O3>
                                             ${KILN_FIBER_OPTIONS})

list(JOIN KILN_TARGETS "," built_targets)
set_property(SOURCE built_targets.cpp
             PROPERTY COMPILE_DEFINITIONS KILN_BUILT_TARGETS="${built_targets}")
kiln_compile_as_one(kiln_emulator)
