target_sources(kiln_core PRIVATE
  ceilings.c dot.c inputs.c profile.c report.c report_csv.c report_json.c report_text.c table.c
  timing.c)
kiln_embed(kiln_core kiln_report_files report.html report.js)
