# Each dependency is an installed copy if there is one, and otherwise a pinned release.
include(FetchContent)

macro(headscope_dependency package minimum repository tag)
  find_package(${package} ${minimum} CONFIG QUIET)
  if(NOT ${package}_FOUND)
    message(STATUS "${package} ${minimum} or later is not installed; fetching ${tag}")
    FetchContent_Declare(${package}
      GIT_REPOSITORY https://github.com/${repository}.git GIT_TAG ${tag} GIT_SHALLOW TRUE SYSTEM)
    FetchContent_MakeAvailable(${package})
  endif()
endmacro()

# These only matter to fetched copies: build the libraries alone.
foreach(option HWY_ENABLE_CONTRIB HWY_ENABLE_EXAMPLES HWY_ENABLE_TESTS FMT_INSTALL INSTALL_GTEST
        BENCHMARK_ENABLE_TESTING BENCHMARK_ENABLE_INSTALL)
  set(${option} OFF CACHE BOOL "")
endforeach()

find_package(Threads REQUIRED)
headscope_dependency(hwy 1.0.3 google/highway 1.2.0)
if(NOT TARGET hwy::hwy)
  add_library(hwy::hwy ALIAS hwy)
endif()
headscope_dependency(fmt 9.1 fmtlib/fmt 11.1.4)
headscope_dependency(nlohmann_json 3.11 nlohmann/json v3.11.3)
headscope_dependency(CLI11 2.1 CLIUtils/CLI11 v2.4.2)

if(HEADSCOPE_TESTS)
  headscope_dependency(GTest 1.12 google/googletest v1.15.2)
  headscope_dependency(benchmark 1.7 google/benchmark v1.9.1)
endif()
