# Most of a file's compile time goes to the headers of fmt and JSON, so up to ten sources of a folder
# are compiled as one file. More would make an edit slow to rebuild. Names in a folder's anonymous
# namespaces must differ.
function(headscope_compile_by_folder target)
  get_target_property(sources ${target} SOURCES)
  # Highway includes the kernel once for each instruction set, and stb defines common names.
  list(FILTER sources EXCLUDE REGEX "/(dispatch|stb)\\.cpp$")
  foreach(source IN LISTS sources)
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME name)
    set(siblings ${sources})
    list(FILTER siblings INCLUDE REGEX "(^|/)${name}/[^/]+$")
    list(LENGTH siblings count)
    list(FIND siblings ${source} place)
    math(EXPR part "${place} * ((${count} + 9) / 10) / ${count}")
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${name}${part})
  endforeach()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${HEADSCOPE_UNITY} UNITY_BUILD_MODE GROUP)
endfunction()
