kiln_add_test(source test_source.c)
target_link_libraries(test_source PRIVATE kiln_test_support)

# A locale with a decimal comma. localedef warns of all that its source leaves out, and so fails.
set(locales ${CMAKE_CURRENT_BINARY_DIR}/locales)
file(MAKE_DIRECTORY ${locales})
execute_process(COMMAND localedef -c -f ${CMAKE_CURRENT_SOURCE_DIR}/comma.charmap
                -i ${CMAKE_CURRENT_SOURCE_DIR}/comma.locale ${locales}/comma OUTPUT_QUIET ERROR_QUIET)
kiln_add_test(locale test_locale.c)
target_link_libraries(test_locale PRIVATE kiln_test_support)
target_compile_definitions(test_locale PRIVATE KILN_LOCALES="${locales}")
