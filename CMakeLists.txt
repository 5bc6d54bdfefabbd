cmake_minimum_required(VERSION 3.25)

file(STRINGS include/headscope/version.h version_line REGEX "kVersion")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version_line}")
include(cmake/CudaToolset.cmake)
project(headscope VERSION ${version} LANGUAGES CXX)

option(HEADSCOPE_TESTS "Build the C++ tests" OFF)
option(HEADSCOPE_BENCHMARKS "With the tests, build the C++ benchmark" ON)
option(HEADSCOPE_FUZZER "With the tests, build the libFuzzer program" OFF)
option(HEADSCOPE_UNITY "Compile a folder's sources in groups" ON)
option(HEADSCOPE_WERROR "Treat compiler warnings as errors" OFF)

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

# Python may already have loaded another package's older msvcp140.dll, where the first lock of a
# mutex that was constructed the new way crashes. Dependencies need this too.
if(MSVC)
  add_compile_definitions(_DISABLE_CONSTEXPR_MUTEX_CONSTRUCTOR)
endif()

include(GNUInstallDirs)
include(cmake/Dependencies.cmake)
include(cmake/Embed.cmake)
include(cmake/Unity.cmake)

# What every target of ours is compiled with.
add_library(headscope_private INTERFACE)
target_include_directories(headscope_private INTERFACE src)
target_link_libraries(headscope_private INTERFACE ${HEADSCOPE_FMT} nlohmann_json::nlohmann_json)
if(MSVC)
  target_compile_options(headscope_private INTERFACE /utf-8 /W3 /bigobj)
else()
  # Designated initializers leave fields out on purpose. GCC 12 reports overlaps that are not there
  # inside std::string.
  target_compile_options(headscope_private INTERFACE -Wall -Wextra -Wno-missing-field-initializers
    $<$<CXX_COMPILER_ID:GNU>:-Wno-restrict> $<$<BOOL:${HEADSCOPE_WERROR}>:-Werror>)
endif()
if(MINGW AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # It counts on the registers that its own copy of an inline function spares, though the linker may
  # take another file's copy.
  target_compile_options(headscope_private INTERFACE -fno-ipa-ra)
endif()
target_compile_definitions(headscope_private INTERFACE $<$<PLATFORM_ID:Windows>:NOMINMAX>)

# For code that only parses arguments or checks results.
set(HEADSCOPE_QUICK_TO_COMPILE $<$<AND:$<CONFIG:Release>,$<NOT:$<BOOL:${MSVC}>>>:-O1>)

file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS
  src/core/*.cpp src/kernels/*.cpp src/store/*.cpp src/forward/*.cpp src/capture/*.cpp
  src/images/*.cpp src/analysis/*.cpp src/steer/*.cpp src/figures/*.cpp src/report/*.cpp src/backends/*.cpp
  src/decoder/*.cpp src/sweep/*.cpp)
list(FILTER library_sources EXCLUDE REGEX "/cuda/(runtime|absent)\\.cpp$|/images/native/")
add_library(headscope STATIC ${library_sources})
add_library(headscope::headscope ALIAS headscope)
headscope_compile_by_folder(headscope)
target_compile_features(headscope PUBLIC cxx_std_20)
target_include_directories(headscope PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_include_directories(headscope SYSTEM PRIVATE ${HEADSCOPE_STB_DIR})
target_link_libraries(headscope PRIVATE
  $<BUILD_INTERFACE:headscope_private> $<BUILD_INTERFACE:hwy::hwy> $<INSTALL_INTERFACE:hwy::hwy>
  $<BUILD_INTERFACE:ZLIB::ZLIB> $<INSTALL_INTERFACE:ZLIB::ZLIB> Threads::Threads)
if(fmt_FOUND)
  target_link_libraries(headscope PRIVATE $<INSTALL_INTERFACE:fmt::fmt>)
endif()

include(cmake/Cuda.cmake)
include(cmake/Images.cmake)

set(scripts data draw heatmap head zone guidance roles parts tracks main)
list(TRANSFORM scripts REPLACE ".+" "${PROJECT_SOURCE_DIR}/web/js/\\0.js")
headscope_embed(headscope report_js ${scripts})
headscope_embed(headscope report_html ${PROJECT_SOURCE_DIR}/web/report.html)
headscope_embed(headscope report_css ${PROJECT_SOURCE_DIR}/web/report.css)
headscope_embed(headscope font ${HEADSCOPE_FONT})

# The command's code is shared by the program and by the Python package's script.
file(GLOB cli_sources CONFIGURE_DEPENDS src/cli/*.cpp)
list(FILTER cli_sources EXCLUDE REGEX "/main\\.cpp$")
add_library(headscope_cli STATIC ${cli_sources})
target_link_libraries(headscope_cli PUBLIC headscope headscope_private PRIVATE CLI11::CLI11)
headscope_compile_by_folder(headscope_cli)
target_compile_options(headscope_cli PRIVATE ${HEADSCOPE_QUICK_TO_COMPILE})
add_executable(headscope_command src/cli/main.cpp)
target_link_libraries(headscope_command PRIVATE headscope_cli)
target_link_options(headscope_command PRIVATE $<$<BOOL:${MINGW}>:-municode>)
set_target_properties(headscope_command PROPERTIES OUTPUT_NAME headscope)

include(cmake/Install.cmake)
if(SKBUILD)
  include(cmake/Python.cmake)
endif()

if(HEADSCOPE_TESTS)
  enable_testing()
  add_subdirectory(tests/cpp)
  add_subdirectory(tests/gpu)
  add_executable(profile_example examples/cpp/main.cpp)
  target_link_libraries(profile_example PRIVATE headscope)
endif()
if(TARGET benchmark::benchmark)
  add_executable(kernel_benchmark benchmarks/kernel_benchmark.cpp)
  target_link_libraries(kernel_benchmark PRIVATE headscope headscope_private benchmark::benchmark)
endif()
