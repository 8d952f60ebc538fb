if(KILN_BACKEND STREQUAL "emulator")
  kiln_add_existing(emulator)
endif()
kiln_add_existing(reference)
kiln_add_existing(c_api)

# The shared library holds every instance, so it is built only on request. A wheel is one.
if(TARGET kiln AND NOT SKBUILD)
  set_target_properties(kiln PROPERTIES EXCLUDE_FROM_ALL ON)
endif()
