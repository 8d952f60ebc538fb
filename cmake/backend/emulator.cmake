# The emulator: kernels are plain C++, and library/emulator is their runtime.

target_link_libraries(kiln_runtime INTERFACE kiln_emulator)

function(kiln_compile_for_device target gpu_targets sources)
  # Emulated kernels spend their time in the emulator's library: -O3 would only slow the build.
  set_property(SOURCE ${sources} TARGET_DIRECTORY ${target}
               APPEND PROPERTY COMPILE_OPTIONS "$<$<CONFIG:Release>:-O2>")
endfunction()
