target_sources(kiln_core PRIVATE
  batch_axis.c build.c context.c describe.c device.c file_format.c file_read.c file_write.c model.c)
