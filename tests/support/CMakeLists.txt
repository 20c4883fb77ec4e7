# Helpers that test programs share: target_link_libraries(test_NAME PRIVATE kiln_test_support).
add_library(kiln_test_support STATIC expect.c run.c)
target_include_directories(kiln_test_support PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(kiln_test_support PUBLIC kiln_core ${KILN_cmocka_LIBRARY})
