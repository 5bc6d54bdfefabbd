#pragma once

// The parts of stb that are built in. stb.cpp holds their code. None of them reads pictures:
// stb_image is not meant for untrusted files.
#define STBI_WRITE_NO_STDIO

#include <stb_image_write.h>
#include <stb_truetype.h>
