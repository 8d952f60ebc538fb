kiln_add_gtest(test_numeric SOURCES float16_test.cpp philox_test.cpp divisor_test.cpp LIBRARIES kiln_reference)
