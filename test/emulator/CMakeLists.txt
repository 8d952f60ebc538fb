kiln_add_gtest(
  test_emulator
  SOURCES
    banks_test.cpp
    barriers_test.cpp
    launch_test.cpp
    matrix_test.cpp
    memory_test.cpp
    scaled_matrix_test.cpp
    sums_test.cpp
    tdm_test.cpp
    tma_test.cpp
    wgmma_test.cpp
  LIBRARIES kiln_emulator)
target_include_directories(test_emulator PRIVATE ${PROJECT_SOURCE_DIR}/library)
list(JOIN KILN_TARGETS "," built_targets)
target_compile_definitions(
  test_emulator PRIVATE KILN_BUILT_TARGETS="${built_targets}"
                        KILN_LAYOUTS_FILE="${CMAKE_CURRENT_SOURCE_DIR}/data/layouts.csv")

kiln_add_gtest(test_emulator_kernels SOURCES kernel_test.cpp LIBRARIES kiln_test_support)
