"""Turning an ONNX graph's weights, and the inputs of its products, into 8 bits."""

from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnxruntime
import torch
from onnxruntime.quantization import QuantType, quantize_dynamic
from onnxscript import ir
from torch import Tensor

Run = Callable[[dict[str, Tensor]], Any]


def quantize(program: Any, file: Path, large: bool, rehearse: Callable[[Run], None]) -> None:
    """`rehearse` calls the graph that it is given on some real rows."""
    graph, products = program.model.graph, defaultdict(list)
    for node in graph:
        weight = node.inputs[-1] if node.op_type == "MatMul" else None
        if weight is not None and weight.is_initializer() and len(weight.shape) == 2 and len(weight.uses()) == 1:
            products[node.inputs[0]].append(node)
    for value, peaks in _peaks(program, list(products), file.parent, large, rehearse).items():
        _even_out(graph, value, products[value], peaks)
    model = program.model_proto
    del model.graph.value_info[:]  # the quantizer transposes some weights, and then trips over their recorded shapes
    # Reduced range keeps the products from saturating on processors without VNNI.
    quantize_dynamic(
        model,
        file,
        op_types_to_quantize=["MatMul", "Gather"],
        per_channel=True,
        reduce_range=True,
        weight_type=QuantType.QInt8,
        use_external_data_format=large,
    )


def _peaks(
    program: Any, values: list[Any], folder: Path, large: bool, rehearse: Callable[[Run], None]
) -> dict[Any, np.ndarray]:
    """The largest size of each channel of these values."""
    outputs, peaks = program.model.graph.outputs, dict[Any, np.ndarray]()
    output_count = len(outputs)
    outputs.extend([value for value in values if value not in outputs])
    watched, options = list(outputs), onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 3

    def run(inputs: dict[str, Tensor]) -> Any:
        found = session.run(None, {entry.name: inputs[entry.name].numpy() for entry in session.get_inputs()})
        for value, array in zip(watched, found, strict=True):
            if value in values:
                largest = np.abs(array).reshape(-1, array.shape[-1]).max(0, initial=0)
                peaks[value] = np.maximum(peaks.get(value, 0), largest)
        first, *more = map(torch.from_numpy, found[:output_count])
        return (first, *more) if more else first

    with TemporaryDirectory(dir=folder) as scratch:
        program.save(file := Path(scratch, "watched.onnx"), external_data=large)
        session = onnxruntime.InferenceSession(str(file), options, ["CPUExecutionProvider"])
        rehearse(run)
    while len(outputs) > output_count:
        outputs.pop()
    return peaks


def _even_out(graph: Any, value: Any, products: list[Any], peaks: np.ndarray) -> None:
    """Move half of each large channel's excess into the weights, which leaves the products as they were.

    All channels of an input share one scale, so a few large ones leave the rest few levels (Xiao et al., 2023).
    """
    if not (usual := np.median(peaks)) > 0:
        return
    scales = np.sqrt(np.maximum(peaks / usual, 1))
    name = f"{value.name}_evening"
    graph.register_initializer(factors := ir.Value(name=name, const_value=ir.tensor(1 / scales, name=name)))
    graph.insert_before(products[0], evened := ir.node("Mul", [value, factors], name=f"node_{name}"))
    evened.outputs[0].name = f"{value.name}_even"
    for node in products:
        node.replace_input_with(0, evened.outputs[0])
        weight = node.inputs[1]
        weight.const_value = ir.tensor(weight.const_value.numpy() * scales[:, None], name=weight.name)
