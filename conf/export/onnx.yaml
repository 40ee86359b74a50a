defaults: [none, _self_]

format: onnx
