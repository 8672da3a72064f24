# cpu_test alone, for tools/test-arm to cross-compile. It needs no library that is built for Arm.
cmake_minimum_required(VERSION 3.25)
project(cleave_arm_test LANGUAGES CXX)

cmake_path(SET root NORMALIZE ${PROJECT_SOURCE_DIR}/../..)
set(CLEAVE_WERROR ON)
include(${root}/cmake/Compiler.cmake)
include(${root}/cmake/Kernels.cmake)

set(GOOGLETEST_SOURCES /usr/src/googletest/googletest CACHE PATH "The folder of GoogleTest's src/ and include/")
add_library(gtest OBJECT ${GOOGLETEST_SOURCES}/src/gtest-all.cc ${GOOGLETEST_SOURCES}/src/gtest_main.cc)
target_include_directories(gtest SYSTEM PUBLIC ${GOOGLETEST_SOURCES}/include PRIVATE ${GOOGLETEST_SOURCES})
target_compile_options(gtest PRIVATE -O0)

file(GLOB sources CONFIGURE_DEPENDS ${root}/src/cpu/*.cpp ${root}/src/tensor/*.cpp ${root}/tests/unit/cpu/*.cpp
     ${root}/tests/unit/device/*.cpp)
foreach(name byte_size dtype error mapping processor_deadline thread_pool)
  list(APPEND sources ${root}/src/base/${name}.cpp)
endforeach()
add_executable(cpu_test ${sources} fmt.cpp)
target_include_directories(cpu_test PRIVATE ${root}/src ${root}/tests/unit)
target_link_libraries(cpu_test PRIVATE gtest -static)
cleave_add_native_kernels(cpu_test)
target_compile_options(cpu_test PRIVATE -O1)
target_precompile_headers(cpu_test PRIVATE <algorithm> <random> <fmt/core.h> <gtest/gtest.h>)
