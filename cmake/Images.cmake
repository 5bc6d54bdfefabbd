# What reads PNG and JPEG for C++ programs. Python brings its own decoders, so a wheel needs none.
if(NOT SKBUILD OR HEADSCOPE_TESTS)
  find_package(PNG 1.6.32 QUIET)
  find_package(JPEG QUIET)
  find_path(HEADSCOPE_EXIF_DIR libexif/exif-data.h)
  find_library(HEADSCOPE_EXIF exif)
  if(PNG_FOUND AND JPEG_FOUND AND HEADSCOPE_EXIF_DIR AND HEADSCOPE_EXIF)
    set(HEADSCOPE_READS_PICTURES ON)
  else()
    message(WARNING "libpng, libjpeg or libexif is missing, so C++ programs cannot read pictures. "
                    "scripts/system-packages.sh names their packages.")
  endif()
endif()

if(HEADSCOPE_READS_PICTURES)
  # Apart from the library's other sources, whose flags then stay those of a wheel.
  add_library(headscope_pictures OBJECT
    src/images/native/decoder.cpp src/images/native/jpeg.cpp src/images/native/png.cpp)
  headscope_compile_by_folder(headscope_pictures)
  target_include_directories(headscope_pictures PRIVATE include)
  target_include_directories(headscope_pictures SYSTEM PRIVATE ${HEADSCOPE_EXIF_DIR})
  target_link_libraries(headscope_pictures PRIVATE headscope_private PNG::PNG JPEG::JPEG)
  target_sources(headscope PRIVATE $<TARGET_OBJECTS:headscope_pictures>)
  target_link_libraries(headscope INTERFACE
    $<LINK_ONLY:PNG::PNG> $<LINK_ONLY:JPEG::JPEG> ${HEADSCOPE_EXIF})
else()
  set(HEADSCOPE_READS_PICTURES OFF)
  target_sources(headscope PRIVATE src/images/native/absent.cpp)
endif()
