defaults: [none, _self_]

format: onnx
quantize: int8
