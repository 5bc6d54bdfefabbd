file(GLOB test_sources CONFIGURE_DEPENDS *.cpp)
add_executable(headscope_tests ${test_sources})
headscope_compile_by_folder(headscope_tests)
target_compile_definitions(headscope_tests PRIVATE HEADSCOPE_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_link_libraries(headscope_tests PRIVATE headscope headscope_private hwy::hwy GTest::gtest_main)

include(GoogleTest)
gtest_discover_tests(headscope_tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES)
