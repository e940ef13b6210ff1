# DirectML's tests are in Python, for the sake of NumPy and ONNX Runtime. They run here, and not with the other
# Python tests, because they need Direct3D's environment.
find_program(NNPASS_PYTEST pytest HINTS ${PROJECT_SOURCE_DIR}/.venv/bin)
if(NOT TARGET directml_graph OR NOT TEST d3d12_renderer OR NOT NNPASS_PYTEST)
  if(DEFINED ENV{CI} AND NOT WIN32)
    message(FATAL_ERROR "CI needs DirectML.h, the Direct3D tests and pytest")
  endif()
  return()
endif()

add_library(directml_driver MODULE directml/driver.cpp)
target_link_libraries(directml_driver PRIVATE directml renderer_d3d12_gpu)
target_compile_options(directml_driver PRIVATE ${unoptimized})
add_library(directml_plugin MODULE directml/plugin.c)
target_link_libraries(directml_plugin PRIVATE nnpass)

add_test(NAME directml_example COMMAND directml_graph)
add_test(NAME directml COMMAND ${NNPASS_PYTEST} --quiet --capture=no ${CMAKE_CURRENT_SOURCE_DIR}/directml)
get_test_property(d3d12_renderer ENVIRONMENT environment)
get_test_property(d3d12_renderer FAIL_REGULAR_EXPRESSION complaint)
list(APPEND environment NNPASS_VERSION=${PROJECT_VERSION}
     NNPASS_DIRECTML_HEADER=${NNPASS_DIRECTML_HEADER} NNPASS_DIRECTML_LIBRARY=$<TARGET_FILE:directml>
     NNPASS_DIRECTML_DRIVER=$<TARGET_FILE:directml_driver> NNPASS_DIRECTML_TEST_PLUGIN=$<TARGET_FILE:directml_plugin>)
set_tests_properties(directml directml_example PROPERTIES ENVIRONMENT "${environment}" FAIL_REGULAR_EXPRESSION "${complaint}")
