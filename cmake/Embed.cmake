# headscope_embed(<target> <name> <file>...): builds the files, joined, into a target as the function
# `name` of src/figures/embedded.h.
function(headscope_embed target name)
  set(source ${PROJECT_BINARY_DIR}/embedded/${name}.cpp)
  add_custom_command(OUTPUT ${source} DEPENDS ${ARGN} ${CMAKE_CURRENT_FUNCTION_LIST_FILE}
    COMMAND ${CMAKE_COMMAND} -DNAME=${name} "-DINPUTS=${ARGN}" -DOUTPUT=${source}
            -P ${CMAKE_CURRENT_FUNCTION_LIST_FILE}
    VERBATIM)
  target_sources(${target} PRIVATE ${source})
endfunction()

# Run as a script, it writes one file's source: an array, because MSVC limits string literals.
if(CMAKE_SCRIPT_MODE_FILE)
  foreach(input IN LISTS INPUTS)
    file(READ ${input} more HEX)
    string(APPEND bytes ${more})
  endforeach()
  string(REGEX REPLACE "(..)" "0x\\1," bytes "${bytes}")
  file(WRITE ${OUTPUT} "#include <string_view>
namespace headscope::embedded {
std::string_view ${NAME}() {
  static const unsigned char bytes[] = {${bytes}};
  return {reinterpret_cast<const char*>(bytes), sizeof(bytes)};
}
}
")
endif()
