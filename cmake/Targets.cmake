# Builds the sources of one folder under src/ as the library cleave_<last part of the folder>, linked to the
# libraries that follow. Subfolders named after SUBFOLDERS are built into the same library.
function(cleave_library folder)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" SUBFOLDERS)
  file(REAL_PATH ${folder} path)
  cmake_path(GET path FILENAME name)
  file(GLOB sources CONFIGURE_DEPENDS ${path}/*.cpp)
  foreach(subfolder IN LISTS arg_SUBFOLDERS)
    file(GLOB subfolder_sources CONFIGURE_DEPENDS ${path}/${subfolder}/*.cpp)
    list(APPEND sources ${subfolder_sources})
  endforeach()
  if(sources)
    add_library(cleave_${name} STATIC ${sources})
    set(scope PUBLIC)
  else()
    add_library(cleave_${name} INTERFACE)
    set(scope INTERFACE)
  endif()
  target_include_directories(cleave_${name} ${scope} ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(cleave_${name} ${scope} ${arg_UNPARSED_ARGUMENTS})
endfunction()

# Builds tests/unit/<name>/ as the GoogleTest program <name>_test.
function(cleave_unit_test name)
  file(GLOB sources CONFIGURE_DEPENDS unit/${name}/*.cpp)
  add_executable(${name}_test ${sources})
  target_include_directories(${name}_test PRIVATE unit)
  target_link_libraries(${name}_test PRIVATE GTest::gtest_main GTest::gmock ${ARGN})
  set(seconds 300)
  if(CLEAVE_SANITIZE)
    set(seconds 1800)  # the simulation takes ten times as long
  endif()
  # A child process's report need not change the test's exit status.
  gtest_discover_tests(${name}_test DISCOVERY_MODE PRE_TEST
                       PROPERTIES TIMEOUT ${seconds} FAIL_REGULAR_EXPRESSION "Sanitizer:|:.runtime.error:")
endfunction()

# Builds tests/drivers/<name>.cpp as <name>_driver, through which pytest reaches one library.
function(cleave_driver name)
  add_executable(${name}_driver drivers/${name}.cpp)
  target_link_libraries(${name}_driver PRIVATE ${ARGN})
endfunction()

# Builds tests/unit/<name>/ as <name>_suite: tests of one seam, which several programs run on their own back ends.
function(cleave_suite name)
  file(GLOB sources CONFIGURE_DEPENDS unit/${name}/*.cpp)
  add_library(${name}_suite OBJECT ${sources})
  target_include_directories(${name}_suite PUBLIC unit)
  target_link_libraries(${name}_suite PUBLIC GTest::gtest ${ARGN})
endfunction()
