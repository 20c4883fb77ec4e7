kiln_require(protobuf-c protobuf-c/protobuf-c.h libprotobuf-c-dev)
find_program(KILN_PROTOC_C protoc-c)
if(NOT KILN_PROTOC_C)
  kiln_note_missing(protobuf-c-compiler)
endif()

# kiln_protobuf(FOLDER/NAME.proto) compiles a schema into the library, as <NAME.pb-c.h>. It runs
# when CMake does, so that the header is there for editors and linters before any build.
function(kiln_protobuf schema)
  if(NOT KILN_PROTOC_C)
    return()
  endif()
  get_filename_component(path ${schema} ABSOLUTE)
  get_filename_component(folder ${path} DIRECTORY)
  get_filename_component(name ${path} NAME_WE)
  set(output ${PROJECT_BINARY_DIR}/protobuf)
  if(${path} IS_NEWER_THAN ${output}/${name}.pb-c.c)
    file(MAKE_DIRECTORY ${output})
    execute_process(COMMAND ${KILN_PROTOC_C} --proto_path=${folder} --c_out=${output} ${path}
                    COMMAND_ERROR_IS_FATAL ANY)
  endif()
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
  target_sources(kiln_core PRIVATE ${output}/${name}.pb-c.c)
  target_include_directories(kiln_core SYSTEM PUBLIC ${output})
endfunction()

target_sources(kiln_core PRIVATE
  compose.c identify.c import.c lines.c nvinfer.c paths.c protobuf.c source.c
  caffe/blobs.c caffe/caffe.c caffe/caffemodel.c caffe/elementwise.c caffe/inputs.c caffe/kinds.c
  caffe/learned.c caffe/prototxt.c caffe/reshaping.c caffe/selection.c caffe/settings.c
  caffe/spatial.c caffe/ssd.c caffe/statistics.c
  darknet/activations.c darknet/cfg.c darknet/darknet.c darknet/heads.c darknet/joins.c
  darknet/learned.c darknet/settings.c darknet/spatial.c darknet/tree.c darknet/weights.c)
kiln_protobuf(caffe/caffemodel.proto)
add_subdirectory(onnx)

kiln_embed(kiln_core kiln_built_in_models
  ${PROJECT_SOURCE_DIR}/models/resnet50.prototxt ${PROJECT_SOURCE_DIR}/models/yolov3-tiny.cfg)
