# The tests of the cuda engine: on an emulated GPU, and on a real one if there is one.
add_library(headscope_cuda_cases OBJECT cuda_test.cpp)
target_link_libraries(headscope_cuda_cases PUBLIC headscope_test_support GTest::gtest_main)

if(HEADSCOPE_HAS_CUDA)
  add_executable(headscope_gpu_tests)
  target_link_libraries(headscope_gpu_tests PRIVATE headscope_cuda_cases)
  add_test(NAME Cuda.OnTheGpu COMMAND headscope_gpu_tests)
  set_tests_properties(Cuda.OnTheGpu PROPERTIES SKIP_REGULAR_EXPRESSION "PASSED  . 0 tests")
endif()

find_package(Boost CONFIG QUIET COMPONENTS context)
if(NOT Boost_FOUND OR MSVC)
  message(STATUS "The emulated GPU needs Boost.Context, and GCC or Clang; its tests are left out")
  return()
endif()

function(headscope_emulate target)
  target_include_directories(${target} PRIVATE . ${PROJECT_SOURCE_DIR}/include)
  target_compile_options(${target} PRIVATE -Wno-unknown-pragmas -fno-strict-aliasing)
  target_link_libraries(${target} PRIVATE headscope_private Boost::context)
endfunction()

add_library(headscope_emulator OBJECT emulator.cpp instructions.cpp)
headscope_emulate(headscope_emulator)

# Its own definitions of the runtime and the launcher come before the library's.
add_executable(headscope_emulated_tests emulated_kernels.cpp emulated_runtime.cpp)
headscope_emulate(headscope_emulated_tests)
target_compile_options(headscope_emulated_tests PRIVATE -O1 -fsanitize=address)
target_link_options(headscope_emulated_tests PRIVATE -fsanitize=address)
target_link_libraries(headscope_emulated_tests PRIVATE headscope_emulator headscope_cuda_cases)
foreach(shard 0 1)
  add_test(NAME Cuda.Emulated${shard} COMMAND headscope_emulated_tests)
  set_tests_properties(Cuda.Emulated${shard} PROPERTIES COST 100
    ENVIRONMENT "GTEST_TOTAL_SHARDS=2;GTEST_SHARD_INDEX=${shard};ASAN_OPTIONS=detect_stack_use_after_return=0")
endforeach()

# The Python tests load this one.
add_library(headscope_emulated_gpu MODULE emulated_kernels.cpp)
headscope_emulate(headscope_emulated_gpu)
target_compile_options(headscope_emulated_gpu PRIVATE -O1)
target_link_libraries(headscope_emulated_gpu PRIVATE headscope_emulator)
set_target_properties(headscope_emulated_gpu PROPERTIES CXX_VISIBILITY_PRESET default)
