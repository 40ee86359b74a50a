"""Turning an ONNX graph's weights, and the inputs of its products, into 8 bits."""

from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from onnx import helper, numpy_helper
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
    _scale_by_token((model := onnx.load(file, load_external_data=False)).graph)
    onnx.save(model, file)


def _scale_by_token(graph: Any) -> None:
    """ONNX Runtime gives a product's whole input one scale, through which a row would depend on its batch mates.

    Each token is divided by its own peak instead, quantized at a fixed scale, and its product multiplied by that peak.
    """
    constants: dict[str, Any] = {"int8_step": np.float32(1 / 127), "int8_zero": np.uint8(128)}
    constants |= {"int8_least": np.float32(1e-20), "int8_axes": np.array([-1])}
    graph.initializer.extend(numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items())
    fixed, peaks, nodes = dict[str, str](), dict[str, str](), []
    for node in graph.node:
        node.input[:] = [fixed.get(name, name) for name in node.input]
        if node.op_type == "DynamicQuantizeLinear":
            [value], [levels, scale, zero] = node.input, node.output
            size, top, peak, unit = (f"{levels}_{part}" for part in ("size", "top", "peak", "unit"))
            nodes += [
                helper.make_node("Abs", [value], [size]),
                helper.make_node("ReduceMax", [size, "int8_axes"], [top]),
                helper.make_node("Max", [top, "int8_least"], [peak]),
                helper.make_node("Div", [value, peak], [unit]),
                helper.make_node("QuantizeLinear", [unit, "int8_step", "int8_zero"], [levels]),
            ]
            fixed |= {scale: "int8_step", zero: "int8_zero"}
            peaks[levels] = peak
            continue
        nodes.append(node)
        # A product goes through MatMulInteger and Cast to the Mul that takes it back to the weights' size.
        if node.input and (peak := peaks.get(node.input[0], "")):
            if node.op_type == "Mul":
                result, node.output[0] = node.output[0], f"{node.output[0]}_unit"
                nodes.append(helper.make_node("Mul", [node.output[0], peak], [result]))
            else:
                peaks[node.output[0]] = peak
    del graph.node[:]
    graph.node.extend(nodes)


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
