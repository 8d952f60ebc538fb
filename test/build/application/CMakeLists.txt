# An application that gets Kiln in one of three ways, and then only links it. The tests copy this
# folder out of the checkout.
cmake_minimum_required(VERSION 3.25)
project(Application LANGUAGES ${LANGUAGE})

if(KILN_URL)
  include(FetchContent)
  FetchContent_Declare(Kiln GIT_REPOSITORY "${KILN_URL}" GIT_TAG main)
  FetchContent_MakeAvailable(Kiln)
elseif(KILN_FOLDER)
  add_subdirectory("${KILN_FOLDER}" _deps/kiln-build)
else()
  find_package(Kiln 0.1 REQUIRED ${COMPONENTS})
endif()

if(LANGUAGE STREQUAL "C")
  add_executable(application attend.c)
  target_link_libraries(application PRIVATE Kiln::kiln)
else()
  add_executable(application attend.cpp)
  target_link_libraries(application PRIVATE tile_fmha_fwd_instances)
endif()
