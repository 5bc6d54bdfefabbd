# Most of a file's compile time goes to the headers of fmt and JSON, so a folder is compiled as one
# file. Names in its anonymous namespaces must therefore differ.
function(headscope_compile_by_folder target)
  get_target_property(sources ${target} SOURCES)
  # Highway includes the kernel once for each instruction set, and stb defines common names.
  list(FILTER sources EXCLUDE REGEX "/(dispatch|stb)\\.cpp$")
  foreach(source IN LISTS sources)
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME group)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${HEADSCOPE_UNITY} UNITY_BUILD_MODE GROUP)
endfunction()
