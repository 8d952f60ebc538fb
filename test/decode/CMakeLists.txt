kiln_add_gtest(test_decode
  SOURCES decode_test.cpp late_indices_test.cpp merge_test.cpp routing_test.cpp slim_test.cpp
  LIBRARIES kiln_test_support)
