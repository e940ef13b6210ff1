# These see only what an application sees: the public headers and the shared library.
add_executable(api_test)
nnpass_add_folders(api_test .)
target_include_directories(api_test PRIVATE ..)
target_compile_definitions(api_test PRIVATE NNPASS_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_compile_options(api_test PRIVATE ${unoptimized})
target_link_libraries(api_test PRIVATE nnpass GTest::gmock GTest::gtest_main)
add_test(NAME api COMMAND api_test)

add_executable(api_from_c from_c.c)
set_target_properties(api_from_c PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
target_compile_options(api_from_c PRIVATE $<$<NOT:$<C_COMPILER_ID:MSVC>>:-pedantic>)
target_link_libraries(api_from_c PRIVATE nnpass)
add_test(NAME api_from_c COMMAND api_from_c)
