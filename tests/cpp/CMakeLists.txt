set(support_sources ${CMAKE_CURRENT_SOURCE_DIR}/cases.cpp ${CMAKE_CURRENT_SOURCE_DIR}/support.cpp
  ${CMAKE_CURRENT_SOURCE_DIR}/fuzz_targets.cpp)
add_library(headscope_test_support STATIC ${support_sources})
headscope_compile_by_folder(headscope_test_support)
target_include_directories(headscope_test_support PUBLIC .)
target_compile_definitions(headscope_test_support PUBLIC HEADSCOPE_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_compile_options(headscope_test_support PUBLIC ${HEADSCOPE_QUICK_TO_COMPILE})
target_link_libraries(headscope_test_support PUBLIC headscope headscope_private hwy::hwy GTest::gtest)

file(GLOB test_sources CONFIGURE_DEPENDS *_test.cpp)
add_executable(headscope_tests ${test_sources})
headscope_compile_by_folder(headscope_tests)
target_link_libraries(headscope_tests PRIVATE headscope_test_support GTest::gtest_main)
target_compile_definitions(headscope_tests PRIVATE
  HEADSCOPE_READS_PICTURES=$<BOOL:${HEADSCOPE_READS_PICTURES}>)

# The tests build only while the headers offer all that each release's did. See pinned.h.
file(GLOB pinned_interfaces CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/tests/fixtures/interface-*.cpp)
file(GLOB public_headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/headscope/*.h)
add_library(headscope_pinned OBJECT ${pinned_interfaces})
target_include_directories(headscope_pinned PRIVATE . ${PROJECT_SOURCE_DIR}/include)
target_compile_options(headscope_pinned PRIVATE $<$<NOT:$<BOOL:${MSVC}>>:-Wno-invalid-offsetof>)
set(text_check ${PROJECT_SOURCE_DIR}/cmake/PinnedText.cmake)
foreach(fixture IN LISTS pinned_interfaces)
  cmake_path(GET fixture FILENAME name)
  add_custom_command(OUTPUT ${name}.checked DEPENDS ${fixture} ${public_headers} ${text_check}
    COMMAND ${CMAKE_COMMAND} -DFIXTURE=${fixture} -DHEADERS=${PROJECT_SOURCE_DIR}/include/headscope
            -P ${text_check}
    COMMAND ${CMAKE_COMMAND} -E touch ${name}.checked
    VERBATIM)
  target_sources(headscope_pinned PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/${name}.checked)
endforeach()
add_dependencies(headscope_tests headscope_pinned)

if(HEADSCOPE_FUZZER)
  add_executable(headscope_fuzzer fuzzer.cpp)
  target_link_libraries(headscope_fuzzer PRIVATE headscope_test_support)
  target_link_options(headscope_fuzzer PRIVATE -fsanitize=fuzzer)
endif()

include(GoogleTest)
gtest_discover_tests(headscope_tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES)
