add_library(kiln_fuzz_targets STATIC exercise.c targets.c)
target_include_directories(kiln_fuzz_targets PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(kiln_fuzz_targets PUBLIC kiln_core)

kiln_add_test(fuzz_replay replay.c)
target_link_libraries(test_fuzz_replay PRIVATE kiln_fuzz_targets kiln_test_scarcity)

# Every build compiles the entry points. Only the one that run.py sets up can link them.
add_library(kiln_fuzz_entry OBJECT fuzzer.c mutate.c)
target_link_libraries(kiln_fuzz_entry PUBLIC kiln_fuzz_targets)
if(KILN_SANITIZE MATCHES fuzzer)
  add_executable(fuzzer)
  target_link_libraries(fuzzer PRIVATE kiln_fuzz_entry)
  target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)
  set_target_properties(fuzzer PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endif()

# Clang takes minutes to put UBSan's checks in the unrolled kernels, so they keep ASan's alone.
foreach(isa plain avx2 avx512 neon)
  if(KILN_SANITIZE MATCHES fuzzer AND TARGET kiln_${isa}_kernels)
    target_compile_options(kiln_${isa}_kernels PRIVATE -fno-sanitize=undefined,fuzzer-no-link
                           -Wno-unused-command-line-argument)
  endif()
endforeach()
