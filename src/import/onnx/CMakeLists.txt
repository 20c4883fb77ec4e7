file(GLOB sources CONFIGURE_DEPENDS *.c)
target_sources(kiln_core PRIVATE ${sources})
kiln_protobuf(onnx_model.proto)
