# The cuda engine's kernels, if there is a CUDA compiler. The runtime is linked in, and looks for
# the driver only when it is first used.
set(HEADSCOPE_CUDA AUTO CACHE STRING "Build the cuda engine: ON, OFF or AUTO")
set(cuda_folder ${PROJECT_SOURCE_DIR}/src/kernels/cuda)
set(HEADSCOPE_HAS_CUDA OFF)

if(HEADSCOPE_CUDA)
  find_package(CUDAToolkit 12.0 QUIET)
  if(CUDAToolkit_FOUND AND NOT DEFINED ENV{CUDACXX})  # It need not be on the PATH.
    set(ENV{CUDACXX} ${CUDAToolkit_NVCC_EXECUTABLE})
  endif()
endif()

if(HEADSCOPE_CUDA STREQUAL "AUTO")
  include(CheckLanguage)
  if(CUDAToolkit_FOUND)
    if(NOT CMAKE_CUDA_COMPILER)
      unset(CMAKE_CUDA_COMPILER CACHE)
    endif()
    check_language(CUDA)
  endif()
  if(CMAKE_CUDA_COMPILER)
    set(HEADSCOPE_HAS_CUDA ON)
  endif()
elseif(HEADSCOPE_CUDA)
  set(HEADSCOPE_HAS_CUDA ON)
endif()
message(STATUS "The cuda engine is built: ${HEADSCOPE_HAS_CUDA}")

if(NOT HEADSCOPE_HAS_CUDA)
  target_sources(headscope PRIVATE ${cuda_folder}/absent.cpp)
  include(${CMAKE_CURRENT_LIST_DIR}/UnusedGpu.cmake)
  return()
endif()

# Machine code for 8.x and 9.0, and PTX that the driver compiles for anything newer.
set(CMAKE_CUDA_ARCHITECTURES "80-real;90" CACHE STRING "CUDA architectures")
enable_language(CUDA)
find_package(CUDAToolkit 12.0 REQUIRED)

file(GLOB cuda_sources CONFIGURE_DEPENDS ${cuda_folder}/*.cu)
add_library(headscope_gpu_kernels OBJECT ${cuda_sources})
target_include_directories(headscope_gpu_kernels PRIVATE include src)
set_target_properties(headscope_gpu_kernels PROPERTIES CUDA_VISIBILITY_PRESET hidden)
# CMake 3.25.1 does not know nvcc's flag for C++20.
target_compile_options(headscope_gpu_kernels PRIVATE -std=c++20 --expt-relaxed-constexpr)

# Only this file sees CUDA's headers, so that the rest compiles the same with and without them.
add_library(headscope_cuda_runtime OBJECT ${cuda_folder}/runtime.cpp)
target_include_directories(headscope_cuda_runtime PRIVATE include)
target_link_libraries(headscope_cuda_runtime PRIVATE headscope_private CUDA::cudart_static)

target_sources(headscope PRIVATE
  $<TARGET_OBJECTS:headscope_gpu_kernels> $<TARGET_OBJECTS:headscope_cuda_runtime>)
target_link_libraries(headscope INTERFACE $<LINK_ONLY:CUDA::cudart_static>)
