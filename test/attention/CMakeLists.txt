kiln_add_gtest(test_attention
  SOURCES
    append_test.cpp cache_test.cpp dropout_test.cpp features_test.cpp fixtures.cpp harness_test.cpp
    index_check_test.cpp instances_test.cpp last_round_test.cpp limits_test.cpp numerics_test.cpp
    reference_test.cpp scores_test.cpp selection_test.cpp serving_reference_test.cpp
    serving_test.cpp shapes_test.cpp sinks_test.cpp skip_test.cpp streams_test.cpp
    tile_choice_test.cpp tile_order_test.cpp types_test.cpp validation_test.cpp
  LIBRARIES kiln_test_support)
if(KILN_BACKEND STREQUAL "emulator")
  target_sources(test_attention PRIVATE devices_test.cpp)
endif()

kiln_add_gtest(test_backward
  SOURCES
    backward_instances_test.cpp backward_schedule_test.cpp backward_validation_test.cpp
    gradient_reference_test.cpp gradients_test.cpp
  LIBRARIES kiln_backward_support)
