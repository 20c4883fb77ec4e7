target_sources(kiln_core PRIVATE
  branches.c class_names.c constants.c einsum.c elementwise.c gathering.c indexing.c inputs.c node.c normalizing.c onnx.c operators.c products.c
  reshaping.c resize.c statistics.c tensors.c windowed.c)
kiln_protobuf(onnx_model.proto)
