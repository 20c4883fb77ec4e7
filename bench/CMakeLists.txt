add_executable(bench_c_api c_api.c)
target_link_libraries(bench_c_api PRIVATE kiln_core)
set_target_properties(bench_c_api PROPERTIES OUTPUT_NAME c_api)
