target_sources(kiln_core PRIVATE
  compose.c identify.c source.c
  darknet/activations.c darknet/cfg.c darknet/darknet.c darknet/heads.c darknet/joins.c
  darknet/learned.c darknet/settings.c darknet/spatial.c darknet/weights.c)

kiln_embed(kiln_core kiln_built_in_models
  ${PROJECT_SOURCE_DIR}/models/resnet50.prototxt ${PROJECT_SOURCE_DIR}/models/yolov3-tiny.cfg)
