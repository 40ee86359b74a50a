defaults: [pretrained, _self_]

name: HuggingFaceTB/SmolLM2-135M
