// The kernels' own source, compiled for the CPU.
#include "kernels/cuda/launch.cu"
