find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)

add_library(nnpass_test_support INTERFACE)
target_include_directories(nnpass_test_support INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(nnpass_test_support INTERFACE nnpass_core GTest::gmock GTest::gtest_main rapidcheck)

# One program for each folder, so that an edit rebuilds and reruns little.
file(GLOB test_files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */*_test.cpp)
list(TRANSFORM test_files REPLACE "/.*" "" OUTPUT_VARIABLE folders)
list(REMOVE_DUPLICATES folders)
foreach(folder IN LISTS folders)
  add_executable(${folder}_test)
  nnpass_add_folders(${folder}_test ${folder})
  target_link_libraries(${folder}_test PRIVATE nnpass_test_support)
  add_test(NAME ${folder} COMMAND ${folder}_test)
endforeach()
