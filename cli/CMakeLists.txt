add_executable(kiln_cli
  main.c arrays.c call.c commands.c options.c results.c spelling.c values.c)
target_sources(kiln_cli PRIVATE
  build.c compare.c devices.c expectations.c inspect.c run.c time.c verify.c ck/tensorrt_time.c)
target_sources(kiln_cli PRIVATE
  box_files.c classify.c detect.c eval.c picture_job.c picture_options.c ck/tensorrt_test.c)
target_sources(kiln_cli PRIVATE optest.c optest_options.c ck/nntest.c ck/nntest_report.c)
target_include_directories(kiln_cli PRIVATE .)
target_link_libraries(kiln_cli PRIVATE kiln_core)
set_target_properties(kiln_cli PROPERTIES
  OUTPUT_NAME kiln RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
