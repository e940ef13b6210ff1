# What every target of the project is built with.

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
set(CMAKE_COMPILE_WARNING_AS_ERROR ${NNPASS_WARNINGS_AS_ERRORS})

if(MSVC)
  add_compile_options(/W4 /utf-8)
else()
  # Designated initialisers leave fields at their defaults on purpose.
  add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)
endif()

# Adds the C++ sources under each of the given folders to a target.
function(nnpass_add_folders target)
  list(TRANSFORM ARGN APPEND /*.cpp OUTPUT_VARIABLE patterns)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${patterns})
  target_sources(${target} PRIVATE ${sources})
endfunction()

# Parsing these takes longer than most of the project's own files.
function(nnpass_precompile_headers target)
  if(NNPASS_PRECOMPILE_HEADERS)
    set(headers <algorithm> <filesystem> <functional> <map> <memory> <mutex> <optional> <span> <string>
                <unordered_map> <variant> <vector> ${ARGN})
    list(TRANSFORM headers REPLACE "<(.*)>" "$<$<COMPILE_LANGUAGE:CXX>:<\\1$<ANGLE-R>>")
    target_precompile_headers(${target} PRIVATE ${headers})
  endif()
endfunction()
