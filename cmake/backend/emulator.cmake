# The emulator: kernels are plain C++, and library/emulator is their runtime.

target_link_libraries(kiln_runtime INTERFACE kiln_emulator)

function(kiln_compile_for_device target gpu_targets sources)
  # Emulated kernels spend their time in the emulator's library. With -Og they compile in a third
  # of the time, and run a tenth slower.
  set_property(SOURCE ${sources} TARGET_DIRECTORY ${target}
               APPEND PROPERTY COMPILE_OPTIONS "$<$<CONFIG:Release>:-Og>")
  if(gpu_targets)
    set_property(SOURCE ${sources} TARGET_DIRECTORY ${target}
                 APPEND PROPERTY COMPILE_OPTIONS ${KILN_FIBER_OPTIONS})
  endif()
endfunction()
