# Kernel sources stay real files, and are turned into a table of strings at build time.

if(CMAKE_SCRIPT_MODE_FILE)
  set(text "#include \"base/embedded_file.h\"\n\nnamespace nnpass {\nnamespace {\n")
  set(table "")
  set(number 0)
  foreach(path IN LISTS FILES)
    file(READ ${path} hex HEX)
    string(REGEX REPLACE "(..)" "'\\\\x\\1'," characters "${hex}")
    get_filename_component(name ${path} NAME)
    string(APPEND text "const char kFile${number}[] = {${characters} 0};\n")
    string(APPEND table "    {\"${name}\", kFile${number}},\n")
    math(EXPR number "${number} + 1")
  endforeach()
  string(APPEND text "const EmbeddedFile kFiles[] = {\n${table}};\n}\n\n"
                     "std::span<const EmbeddedFile> ${FUNCTION}() { return kFiles; }\n}\n")
  file(WRITE ${OUTPUT} "${text}")
  return()
endif()

# Defines `std::span<const EmbeddedFile> nnpass::<function>()` in the target, listing the given files.
function(nnpass_embed target function)
  set(output ${CMAKE_CURRENT_BINARY_DIR}/${function}.cpp)
  add_custom_command(
    OUTPUT ${output}
    COMMAND ${CMAKE_COMMAND} "-DFILES=${ARGN}" -DFUNCTION=${function} -DOUTPUT=${output}
            -P ${CMAKE_CURRENT_FUNCTION_LIST_FILE}
    DEPENDS ${ARGN} ${CMAKE_CURRENT_FUNCTION_LIST_FILE}
    VERBATIM)
  # Without a target of its own, the file would wait for the libraries that the target links, and all else with it.
  add_custom_target(${function} DEPENDS ${output})
  add_dependencies(${target} ${function})
  target_sources(${target} PRIVATE ${output})
endfunction()
