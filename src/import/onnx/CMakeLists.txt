target_sources(kiln_core PRIVATE
  class_names.c constants.c elementwise.c indexing.c inputs.c node.c onnx.c operators.c products.c
  reshaping.c resize.c statistics.c tensors.c windowed.c)
kiln_protobuf(onnx_model.proto)
