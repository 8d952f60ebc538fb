# What a wheel holds besides Python: libkiln.so, with the `kiln` program inside it.

target_link_libraries(kiln PRIVATE kiln_commands)
install(TARGETS kiln LIBRARY DESTINATION kiln_kernels)
