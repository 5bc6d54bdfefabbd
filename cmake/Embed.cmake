# headscope_embed(<header> <name> <file> ...): writes a header with each file as a char array.
# Arrays, because MSVC limits the length of string literals.
function(headscope_embed header)
  set(text "#pragma once\n\nnamespace headscope::embedded {\n")
  while(ARGN)
    list(POP_FRONT ARGN name file)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
    file(READ ${file} bytes HEX)
    string(REGEX REPLACE "(..)" "'\\\\x\\1'," bytes "${bytes}")
    string(APPEND text "inline constexpr char ${name}[] = {${bytes}0};\n")
  endwhile()
  file(CONFIGURE OUTPUT ${header} CONTENT "${text}}\n" @ONLY)
endfunction()
