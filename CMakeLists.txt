cmake_minimum_required(VERSION 3.25)
project(nnpass VERSION 0.1.0 LANGUAGES C CXX
        DESCRIPTION "Runs a neural network as one more pass in an application's frame")

option(NNPASS_BUILD_CLI "Build the command line" ${PROJECT_IS_TOP_LEVEL})
option(NNPASS_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(NNPASS_WARNINGS_AS_ERRORS "Stop at a compiler warning" OFF)
option(NNPASS_PRECOMPILE_HEADERS "Precompile the standard headers" ON)

include(cmake/settings.cmake)
include(cmake/embed.cmake)

add_subdirectory(src)
add_subdirectory(src/api)
if(NNPASS_BUILD_CLI)
  add_subdirectory(src/cli)
endif()
if(NNPASS_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
