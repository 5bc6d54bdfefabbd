# Visual Studio compiles CUDA only through plug-ins, which NVIDIA's installer copies into a full
# Visual Studio that is already there, and never into the Build Tools. Naming the toolkit's folder
# in the toolset uses the toolkit's own copy. This must come before project().
if(CMAKE_GENERATOR MATCHES "^Visual Studio" AND NOT CMAKE_GENERATOR_TOOLSET
   AND NOT EXISTS ${CMAKE_BINARY_DIR}/CMakeCache.txt)
  find_program(nvcc nvcc HINTS ${CUDAToolkit_ROOT} ENV CUDA_PATH PATH_SUFFIXES bin NO_CACHE)
  cmake_path(GET nvcc PARENT_PATH programs)
  cmake_path(GET programs PARENT_PATH toolkit)
  if(EXISTS "${toolkit}/extras/visual_studio_integration/MSBuildExtensions")
    set(CMAKE_GENERATOR_TOOLSET "cuda=${toolkit}" CACHE INTERNAL "" FORCE)
  endif()
endif()
