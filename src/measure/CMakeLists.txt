target_sources(kiln_core PRIVATE
  agreement.c ceilings.c compare.c dot.c evaluator.c inputs.c profile.c report.c report_csv.c
  report_json.c report_text.c spot_check.c table.c timing.c verify.c verify_report.c)
kiln_embed(kiln_core kiln_report_files report.html report.js)
add_subdirectory(optest)
