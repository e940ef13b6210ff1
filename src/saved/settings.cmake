# Defines saved::build_id(), a digest of the library's sources. It is the same for any compiler and system.

if(CMAKE_SCRIPT_MODE_FILE)
  include(${LIST})
  set(digests "")
  foreach(path IN LISTS sources)
    # Unlike file(SHA1), this gives the same for a checkout with Windows' line ends.
    file(READ ${path} text)
    string(REPLACE "\r" "" text "${text}")
    string(SHA1 digest "${text}")
    string(APPEND digests ${digest})
  endforeach()
  string(SHA1 id "${digests}")
  file(WRITE ${OUTPUT} "#include <string_view>\n\n"
                       "namespace nnpass::saved {\nstd::string_view build_id() { return \"${id}\"; }\n}\n")
  return()
endif()

set(patterns "")
foreach(folder IN LISTS core_folders ITEMS api custom interop report)
  list(APPEND patterns ${folder}/*.cpp ${folder}/*.h ${folder}/*.cuh ${folder}/*.hlsli)
endforeach()
file(GLOB_RECURSE identifying_sources CONFIGURE_DEPENDS ${patterns})
set(source_list ${CMAKE_CURRENT_BINARY_DIR}/identifying_sources.cmake)
file(CONFIGURE OUTPUT ${source_list} CONTENT "set(sources [[@identifying_sources@]])\n" @ONLY)
set(build_id ${CMAKE_CURRENT_BINARY_DIR}/build_id.cpp)
add_custom_command(
  OUTPUT ${build_id}
  COMMAND ${CMAKE_COMMAND} -DLIST=${source_list} -DOUTPUT=${build_id} -P ${CMAKE_CURRENT_LIST_FILE}
  DEPENDS ${identifying_sources} ${source_list} ${CMAKE_CURRENT_LIST_FILE}
  VERBATIM)
target_sources(nnpass_core PRIVATE ${build_id})
