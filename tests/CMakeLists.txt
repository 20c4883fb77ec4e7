find_library(KILN_cmocka_LIBRARY cmocka)
if(NOT KILN_cmocka_LIBRARY)
  message(STATUS "cmocka (libcmocka-dev) is missing, so the tests are not built")
  return()
endif()

# kiln_add_test(NAME SOURCE...) builds a cmocka program and runs it under CTest, in the
# repository's root.
function(kiln_add_test name)
  add_executable(test_${name} ${ARGN})
  target_include_directories(test_${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(test_${name} PRIVATE kiln_core ${KILN_cmocka_LIBRARY})
  set_target_properties(test_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  add_test(NAME ${name} COMMAND test_${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77
                       ENVIRONMENT KILN_CACHE_DIR=${PROJECT_BINARY_DIR}/test-cache)
  if(KILN_PORTABLE)
    install(TARGETS test_${name} DESTINATION tests COMPONENT tests EXCLUDE_FROM_ALL)
    kiln_bundle_libraries(test_${name} tests EXCLUDE_FROM_ALL)
    add_dependencies(dist-tests test_${name})
  endif()
endfunction()

# Each folder with a CMakeLists.txt tests the folder of the same name under src/.
file(GLOB suites CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */CMakeLists.txt)
foreach(suite IN LISTS suites)
  get_filename_component(folder ${suite} DIRECTORY)
  add_subdirectory(${folder})
endforeach()
