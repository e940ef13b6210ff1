find_package(fmt REQUIRED)
find_package(hwy REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(Threads REQUIRED)
find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_reader.hpp REQUIRED)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)

# Everything under the public API. The tests link it directly.
add_library(nnpass_core STATIC)
set(core_folders base target ir interpreter tiling frontend match passes codegen plan runtime compile kernels devices tune saved)
nnpass_add_folders(nnpass_core ${core_folders})
nnpass_optimize_folders(nnpass_core interpreter tiling kernels/cpu devices/cpu)
nnpass_precompile_headers(nnpass_core)
target_include_directories(nnpass_core PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_include_directories(nnpass_core SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR} ${XXHASH_INCLUDE_DIR})
target_compile_definitions(nnpass_core PRIVATE NNPASS_VERSION="${PROJECT_VERSION}")
target_link_libraries(nnpass_core
  PUBLIC fmt::fmt nlohmann_json::nlohmann_json Threads::Threads
  PRIVATE hwy::hwy ${CMAKE_DL_LIBS})

include(saved/settings.cmake)
include(devices/cpu/settings.cmake)
include(devices/vulkan/settings.cmake)
include(devices/d3d12/settings.cmake)

file(GLOB profile_files CONFIGURE_DEPENDS target/profiles/*.json)
nnpass_embed(nnpass_core profile_files ${profile_files})

# There it includes windows.h, whose macros the rest of its unit must not see.
if(WIN32)
  set_source_files_properties(devices/common/dxc.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
endif()

file(GLOB hlsl_headers CONFIGURE_DEPENDS codegen/*.hlsli)
nnpass_embed(nnpass_core hlsl_headers ${hlsl_headers})

file(GLOB_RECURSE cuda_headers CONFIGURE_DEPENDS *.cuh)
if(cuda_headers)
  nnpass_embed(nnpass_core cuda_headers ${cuda_headers})
endif()

# Only CUDA's headers are needed: the driver and NVRTC are opened at run time.
option(NNPASS_WITH_CUDA "Build the CUDA back end if CUDA's headers are found" ON)
find_path(NNPASS_CUDA_INCLUDE_DIR nvrtc.h
          HINTS ${CUDAToolkit_ROOT} ENV CUDA_HOME ENV CUDA_PATH ENV CONDA_PREFIX
          PATHS /usr/local/cuda /opt/cuda
          PATH_SUFFIXES include targets/x86_64-linux/include nvidia/cu13/include)
set(cuda_version 0)
if(NNPASS_WITH_CUDA AND EXISTS ${NNPASS_CUDA_INCLUDE_DIR}/cuda.h)
  file(STRINGS ${NNPASS_CUDA_INCLUDE_DIR}/cuda.h cuda_version REGEX "^#define CUDA_VERSION ")
  string(REGEX MATCH "[0-9]+" cuda_version "${cuda_version}")
endif()
if(cuda_version GREATER_EQUAL 12030)
  message(STATUS "CUDA back end: built with the headers in ${NNPASS_CUDA_INCLUDE_DIR}")
  set(NNPASS_HAS_CUDA ON CACHE INTERNAL "")
  target_compile_definitions(nnpass_core PUBLIC NNPASS_HAS_CUDA)
  target_include_directories(nnpass_core SYSTEM PUBLIC ${NNPASS_CUDA_INCLUDE_DIR})
else()
  message(STATUS "CUDA back end: left out (it needs NNPASS_WITH_CUDA, and cuda.h and nvrtc.h of 12.3 or later)")
  set(NNPASS_HAS_CUDA OFF CACHE INTERNAL "")
  file(GLOB cuda_sources devices/cuda/*.cpp)
  set_source_files_properties(${cuda_sources} PROPERTIES HEADER_FILE_ONLY ON)
endif()
