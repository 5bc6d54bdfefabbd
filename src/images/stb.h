#pragma once

// The parts of stb that are built in. stb.cpp holds their code.
#define STBI_ONLY_PNG
#define STBI_ONLY_JPEG
#define STBI_NO_STDIO
#define STBI_NO_LINEAR
#define STBI_WRITE_NO_STDIO

#include <stb_image.h>
#include <stb_image_write.h>
#include <stb_truetype.h>
