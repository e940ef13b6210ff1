# What `cmake --install` and CPack ship. Every path is relative to the prefix, so the result can be moved.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/nnpass)
cmake_path(RELATIVE_PATH CMAKE_INSTALL_FULL_LIBDIR BASE_DIRECTORY ${CMAKE_INSTALL_FULL_BINDIR} OUTPUT_VARIABLE bin_to_lib)
if(APPLE)
  set(origin @loader_path)
else()
  set(origin $ORIGIN)
endif()

foreach(target IN ITEMS nnpass nnpass_ort nnpass_cli)
  if(TARGET ${target})
    set_target_properties(${target} PROPERTIES INSTALL_RPATH "${origin};${origin}/${bin_to_lib}")
    install(TARGETS ${target} EXPORT nnpass INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  endif()
endforeach()
if(TARGET nnpass_cli)
  set_target_properties(nnpass_cli PROPERTIES EXPORT_NAME cli)
endif()

# A header whose functions this build lacks would only fail later, in the linker.
set(left_out "")
foreach(part IN ITEMS VULKAN D3D12 ORT)
  if(NOT NNPASS_HAS_${part})
    string(TOLOWER ${part} name)
    list(APPEND left_out PATTERN nnpass_${name}.* EXCLUDE)
  endif()
endforeach()
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/nnpass TYPE INCLUDE ${left_out})
install(FILES ${PROJECT_SOURCE_DIR}/LICENSE TYPE DOC)

install(EXPORT nnpass NAMESPACE nnpass:: FILE nnpassConfig.cmake DESTINATION ${package_dir})
write_basic_package_version_file(nnpassConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/nnpassConfigVersion.cmake DESTINATION ${package_dir})

cmake_path(RELATIVE_PATH CMAKE_INSTALL_FULL_INCLUDEDIR BASE_DIRECTORY ${CMAKE_INSTALL_FULL_LIBDIR} OUTPUT_VARIABLE lib_to_include)
file(CONFIGURE OUTPUT nnpass.pc @ONLY CONTENT [[
libdir=${pcfiledir}/..
includedir=${libdir}/@lib_to_include@

Name: nnpass
Description: @PROJECT_DESCRIPTION@
Version: @PROJECT_VERSION@
Cflags: -I${includedir}
Libs: -L${libdir} -lnnpass
]])
install(FILES ${PROJECT_BINARY_DIR}/nnpass.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

if(PROJECT_IS_TOP_LEVEL)
  if(WIN32)
    set(CPACK_GENERATOR ZIP)
  else()
    set(CPACK_GENERATOR TGZ)
  endif()
  set(CPACK_PACKAGE_FILE_NAME nnpass-${PROJECT_VERSION}-${CMAKE_SYSTEM_NAME}-${CMAKE_SYSTEM_PROCESSOR})
  set(CPACK_STRIP_FILES ON)
  include(CPack)
endif()
