# Warns that this build leaves out the cuda engine, if the machine has an NVIDIA GPU.
execute_process(COMMAND nvidia-smi --list-gpus OUTPUT_VARIABLE gpus ERROR_QUIET TIMEOUT 20)
if(CMAKE_CROSSCOMPILING OR NOT gpus MATCHES "GPU 0: ([^(\n]+) ")
  return()
endif()

if(NOT HEADSCOPE_CUDA)
  set(remedy "HEADSCOPE_CUDA is OFF")
elseif(CUDAToolkit_FOUND)
  set(remedy "${CUDAToolkit_NVCC_EXECUTABLE} does not work with this C++ compiler. To see why, \
build with HEADSCOPE_CUDA=ON")
else()
  set(remedy "Install the CUDA toolkit, 12 or later, and build again; or use a release's wheel")
endif()
set(notice "Headscope is built WITHOUT its cuda engine, so profiles on this machine's \
${CMAKE_MATCH_1} will be many times slower. ${remedy}.")
message(WARNING "${notice}")

# pip hides what a successful build prints, so scripts/backend passes this on.
if(DEFINED ENV{HEADSCOPE_BUILD_NOTICE})
  file(WRITE "$ENV{HEADSCOPE_BUILD_NOTICE}" "${notice}")
endif()
