# Checks the `//: HEADER PATTERN` lines of a pinned interface, which hold what a compiler cannot be
# asked: the values of defaults, and what each header brings in when it is included alone.
#
#   cmake -DFIXTURE=tests/fixtures/interface-0.1.0.cpp -DHEADERS=include/headscope -P PinnedText.cmake
#
# A pattern is a regular expression. It must match the header or one that this includes, read
# without comments, with single spaces, and with @ for each semicolon.
cmake_minimum_required(VERSION 3.25)

function(read_with_includes header result)
  set(waiting ${header})
  set(seen "")
  set(all "")
  while(waiting)
    list(POP_FRONT waiting name)
    if(NOT name IN_LIST seen)
      list(APPEND seen ${name})
      file(READ ${HEADERS}/${name} text)
      string(REGEX REPLACE "//[^\n]*" "" text "${text}")
      string(APPEND all "${text}")
      string(REGEX MATCHALL "#include \"headscope/[^\"]+" included "${text}")
      list(TRANSFORM included REPLACE ".*/" "")
      list(APPEND waiting ${included})
    endif()
  endwhile()
  string(REPLACE ";" "@" all "${all}")
  string(REGEX REPLACE "[ \r\n]+" " " all "${all}")
  set(${result} "${all}" PARENT_SCOPE)
endfunction()

file(STRINGS ${FIXTURE} lines REGEX "^//: ")
foreach(line IN LISTS lines)
  string(REGEX MATCH "^//: ([^ ]+) (.*)" line "${line}")
  set(header ${CMAKE_MATCH_1})
  set(pattern "${CMAKE_MATCH_2}")
  if(NOT DEFINED text_of_${header})
    read_with_includes(${header} text_of_${header})
  endif()
  if(NOT text_of_${header} MATCHES "${pattern}")
    message(SEND_ERROR "A released interface is broken: headscope/${header} lacks '${pattern}'")
  endif()
endforeach()
