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
# As headers, fmt adds seconds to each file's compile. A fetched copy is not installed with us, so
# that one must not be a library.
if(fmt_FOUND)
  set(HEADSCOPE_FMT fmt::fmt)
else()
  set(HEADSCOPE_FMT fmt::fmt-header-only)
endif()
headscope_dependency(nlohmann_json 3.11 nlohmann/json v3.11.3)
headscope_dependency(CLI11 2.1 CLIUtils/CLI11 v2.4.2)

# For what has no CMake package: fetches it, and leaves its own build out.
macro(headscope_fetch_files name)
  message(STATUS "${name} is not installed; fetching it")
  FetchContent_Declare(${name} ${ARGN} SOURCE_SUBDIR not-built)
  FetchContent_MakeAvailable(${name})
endmacro()

find_package(ZLIB QUIET)
if(NOT ZLIB_FOUND)
  enable_language(C)
  headscope_fetch_files(zlib GIT_REPOSITORY https://github.com/madler/zlib.git GIT_TAG v1.3.1 GIT_SHALLOW TRUE)
  set(deflate_sources adler32.c compress.c crc32.c deflate.c trees.c zutil.c)
  list(TRANSFORM deflate_sources PREPEND ${zlib_SOURCE_DIR}/)
  add_library(headscope_zlib STATIC ${deflate_sources})
  target_include_directories(headscope_zlib SYSTEM PUBLIC ${zlib_SOURCE_DIR})
  add_library(ZLIB::ZLIB INTERFACE IMPORTED)  # An alias could not be named in the installed package.
  target_link_libraries(ZLIB::ZLIB INTERFACE headscope_zlib)
endif()

find_path(HEADSCOPE_STB_DIR stb_truetype.h PATH_SUFFIXES stb DOC "The folder of stb's headers")
if(NOT HEADSCOPE_STB_DIR)
  headscope_fetch_files(stb GIT_REPOSITORY https://github.com/nothings/stb.git GIT_TAG 31c1ad37456438565541f4919958214b6e762fb4)
  set(HEADSCOPE_STB_DIR ${stb_SOURCE_DIR})
endif()

find_file(HEADSCOPE_FONT DejaVuSans.ttf NO_CMAKE_FIND_ROOT_PATH DOC "The font that pictures use"
  PATHS /usr/share/fonts /usr/local/share/fonts $ENV{CONDA_PREFIX}/fonts $ENV{HOME}/Library/Fonts
  PATH_SUFFIXES truetype/dejavu dejavu dejavu-sans-fonts TTF)
if(NOT HEADSCOPE_FONT)
  headscope_fetch_files(dejavu DOWNLOAD_EXTRACT_TIMESTAMP TRUE
    URL https://github.com/dejavu-fonts/dejavu-fonts/releases/download/version_2_37/dejavu-fonts-ttf-2.37.tar.bz2
    URL_HASH SHA256=fa9ca4d13871dd122f61258a80d01751d603b4d3ee14095d65453b4e846e17d7)
  set(HEADSCOPE_FONT ${dejavu_SOURCE_DIR}/ttf/DejaVuSans.ttf)
endif()

if(HEADSCOPE_TESTS)
  headscope_dependency(GTest 1.12 google/googletest v1.15.2)
endif()
if(HEADSCOPE_TESTS AND HEADSCOPE_BENCHMARKS AND NOT CMAKE_CROSSCOMPILING)
  headscope_dependency(benchmark 1.7 google/benchmark v1.9.1)
endif()
