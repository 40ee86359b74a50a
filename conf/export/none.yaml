_target_: nlpexp.inference.export.request.Export
format: null  # hf or onnx: export after training
quantize: null  # int8, with onnx
output: null  # by default <run_dir>/export/<format>
