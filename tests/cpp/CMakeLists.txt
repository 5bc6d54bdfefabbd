set(support_sources ${CMAKE_CURRENT_SOURCE_DIR}/cases.cpp ${CMAKE_CURRENT_SOURCE_DIR}/support.cpp
  ${CMAKE_CURRENT_SOURCE_DIR}/fuzz_targets.cpp)
add_library(headscope_test_support STATIC ${support_sources})
headscope_compile_by_folder(headscope_test_support)
target_include_directories(headscope_test_support PUBLIC .)
target_compile_definitions(headscope_test_support PUBLIC HEADSCOPE_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_link_libraries(headscope_test_support PUBLIC headscope headscope_private hwy::hwy GTest::gtest)

file(GLOB test_sources CONFIGURE_DEPENDS *_test.cpp)
add_executable(headscope_tests ${test_sources})
headscope_compile_by_folder(headscope_tests)
target_link_libraries(headscope_tests PRIVATE headscope_test_support GTest::gtest_main)

if(HEADSCOPE_FUZZER)
  add_executable(headscope_fuzzer fuzzer.cpp)
  target_link_libraries(headscope_fuzzer PRIVATE headscope_test_support)
  target_link_options(headscope_fuzzer PRIVATE -fsanitize=fuzzer)
endif()

include(GoogleTest)
gtest_discover_tests(headscope_tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES)
