foreach(name builder graph known_answers shape_rules seed)
  kiln_add_test(${name} test_${name}.c fixture.c)
  target_link_libraries(test_${name} PRIVATE kiln_test_support)
endforeach()
