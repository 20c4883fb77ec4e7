target_sources(kiln_core PRIVATE batch_axis.c build.c context.c describe.c device.c model.c)
target_sources(kiln_core PRIVATE ../base/json.c ../base/npy.c ../base/utf8.c)
