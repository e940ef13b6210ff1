# Someone else's project: it finds an installed nnpass, or builds the one in NNPASS_SOURCE.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES C CXX)

if(NNPASS_SOURCE)
  add_subdirectory(${NNPASS_SOURCE} nnpass)
else()
  find_package(nnpass 0.1 REQUIRED)
endif()

add_executable(from_c main.c)
set_target_properties(from_c PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
add_executable(from_cpp main.cpp)
set_target_properties(from_cpp PROPERTIES CXX_STANDARD 17 CXX_EXTENSIONS OFF)
target_compile_options(from_cpp PRIVATE -fno-exceptions -fno-rtti)

foreach(target IN ITEMS from_c from_cpp)
  target_compile_options(${target} PRIVATE -Wall -Wextra -pedantic -Werror)
  target_link_libraries(${target} PRIVATE nnpass::nnpass)
endforeach()
