# What `cmake --install` and CPack deliver: the targets in KILN_INSTALL, their headers, and the
# files that find_package(Kiln) reads.

set(instance_libraries tile_fmha_fwd_instances tile_fmha_bwd_instances tile_flatmm_instances)
set(installable ${instance_libraries} kiln kiln_program)

set(default "")
if(PROJECT_IS_TOP_LEVEL)
  set(default "${installable}")
endif()
set(KILN_INSTALL "${default}" CACHE STRING "The targets to install. Empty: none")

string(REGEX MATCHALL "[^;, ]+" installed "${KILN_INSTALL}")
list(REMOVE_DUPLICATES installed)
foreach(target IN LISTS installed)
  if(NOT target IN_LIST installable)
    message(FATAL_ERROR "KILN_INSTALL: unknown target '${target}'. The targets are ${installable}.")
  endif()
endforeach()
if(NOT installed)
  return()
endif()

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)
set(package_folder "${CMAKE_INSTALL_LIBDIR}/cmake/Kiln")

# The libraries are outside `all`, so installing builds them first.
add_custom_target(kiln_installed)
add_dependencies(kiln_installed ${installed})
kiln_count_cores(cores)
file(CONFIGURE OUTPUT "${PROJECT_BINARY_DIR}/BuildInstalled.cmake" @ONLY CONTENT [[
  set(parallel --parallel @cores@)
  if(DEFINED ENV{CMAKE_BUILD_PARALLEL_LEVEL})
    set(parallel "")
  endif()
  execute_process(COMMAND "@CMAKE_COMMAND@" --build "@CMAKE_BINARY_DIR@" --target kiln_installed
                          --config "${CMAKE_INSTALL_CONFIG_NAME}" ${parallel}
                  COMMAND_ERROR_IS_FATAL ANY)
]])
install(SCRIPT "${PROJECT_BINARY_DIR}/BuildInstalled.cmake")
install(FILES "${PROJECT_SOURCE_DIR}/LICENSE" DESTINATION "${CMAKE_INSTALL_DATADIR}/doc/kiln")

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  string(TOLOWER "kiln-${PROJECT_VERSION}-${KILN_BACKEND}-${CMAKE_SYSTEM_PROCESSOR}"
         CPACK_PACKAGE_FILE_NAME)
  set(CPACK_PACKAGE_DIRECTORY "${PROJECT_BINARY_DIR}")
  include(CPack)
endif()

if(kiln_program IN_LIST installed)
  install(PROGRAMS "$<TARGET_FILE:kiln_program>" TYPE BIN RENAME kiln)
  list(REMOVE_ITEM installed kiln_program)
endif()
if(NOT installed) # The rest is for libraries.
  return()
endif()

# ROCm has a ck_tile/ too. Kiln's lies apart, so that it overwrites nothing, and is not a system
# folder, so that it is searched first.
set(upstream_folder "${CMAKE_INSTALL_INCLUDEDIR}/kiln/upstream")
target_include_directories(kiln_headers INTERFACE "$<INSTALL_INTERFACE:${upstream_folder}>")
install(DIRECTORY "${PROJECT_SOURCE_DIR}/include/ck_tile" DESTINATION "${upstream_folder}")
install(DIRECTORY "${PROJECT_SOURCE_DIR}/include/kiln" TYPE INCLUDE)

function(kiln_install_example_headers library example)
  set(folder "${upstream_folder}/${example}")
  file(GLOB headers CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/example/ck_tile/${example}/*.hpp")
  install(FILES ${headers} DESTINATION "${folder}")
  target_include_directories(${library} INTERFACE "$<INSTALL_INTERFACE:${folder}>")
endfunction()

set(exported ${installed})
foreach(library IN LISTS instance_libraries)
  if(library IN_LIST installed)
    if(library MATCHES "fmha")
      kiln_install_example_headers(${library} 01_fmha)
    else()
      kiln_install_example_headers(${library} 18_flatmm)
    endif()
    list(APPEND exported kiln_headers kiln_runtime)
    if(KILN_BACKEND STREQUAL "emulator")
      list(APPEND exported kiln_emulator)
      add_dependencies(kiln_installed kiln_emulator)
    endif()
  endif()
endforeach()
list(REMOVE_DUPLICATES exported)
set_target_properties(${exported} PROPERTIES EXPORT_NO_SYSTEM ON)

install(TARGETS ${exported} EXPORT KilnTargets
        OBJECTS DESTINATION "${CMAKE_INSTALL_LIBDIR}/kiln"
        INCLUDES DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
install(EXPORT KilnTargets NAMESPACE Kiln:: DESTINATION "${package_folder}")

configure_file("${CMAKE_CURRENT_LIST_DIR}/KilnConfig.cmake.in" installed/KilnConfig.cmake @ONLY)
write_basic_package_version_file(installed/KilnConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES "${PROJECT_BINARY_DIR}/installed/KilnConfig.cmake"
              "${PROJECT_BINARY_DIR}/installed/KilnConfigVersion.cmake"
        DESTINATION "${package_folder}")
