_target_: nlpexp.inference.export.request.Export
format: null  # hf, onnx or peft: export after training
quantize: null  # int8, with onnx
output: null  # by default <run_dir>/export/<format>
