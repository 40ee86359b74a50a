"""Writing a task's graph as ONNX, and running it on ONNX Runtime."""

import copy
import logging
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from nlpexp.errors import ConfigError, RunError, import_extra
from nlpexp.tasks.base import Batch, Task, TaskModel
from nlpexp.tasks.protocols import Traceable
from nlpexp.tasks.shapes import Graph

log = logging.getLogger(__name__)

FILE = "model.onnx"
SINGLE_FILE_BYTES = 1.8 * 2**30  # protobuf ends at 2 GB; above that the weights go into a file of their own
SEGMENTS = "token_type_ids"
BY_TOKEN = "scaled_by_token"  # marks an int8 graph


class _Traced(nn.Module):
    def __init__(self, model: TaskModel, graph: Graph) -> None:
        super().__init__()
        self.model, self._function = model, (graph.function,)

    def forward(self, *inputs: Tensor) -> Tensor:
        return self._function[0](*inputs)


def write_onnx(task: Task, model: TaskModel, folder: Path, *, int8: bool, batches: Iterable[Batch] = ()) -> None:
    """The `batches` show int8 how large the graph's inner values get."""
    backbone = model.backbone
    # A prompt and a lexicon write into the cells of the padded batch.
    backbone.set_packed(backbone.packed and backbone.fast_paths and backbone.prompt is None and not backbone.inserts)
    graph, file = cast(Traceable, task).graph(model), folder / FILE
    large = 4 * sum(weight.numel() for weight in model.parameters()) > SINGLE_FILE_BYTES
    try:
        with _quiet(), torch.no_grad():
            program: Any = torch.onnx.export(
                _Traced(model, graph).eval(),
                tuple(graph.inputs.values()),
                input_names=list(graph.inputs),
                output_names=list(graph.outputs),
                dynamic_shapes=(tuple(dict(enumerate(graph.axes)) for _ in graph.inputs),),
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        raise ConfigError(
            f"torch cannot trace this {model.backbone.model.config.model_type} model for ONNX: {cause} Try format=hf."
        ) from error
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with the paths of the machine that exported
    if SEGMENTS in graph.inputs and SEGMENTS not in task.pretrained.tokenizer.model_input_names:
        _make_optional(program.model.graph, SEGMENTS)
    if not int8:
        program.save(file, external_data=large)
        return
    from nlpexp.inference.export.int8 import Run, quantize  # it needs the onnx extra

    def rehearse(run: Run) -> None:
        for batch in batches:
            cast(Traceable, task).run_graph(run, batch)

    program.model.metadata_props[BY_TOKEN] = "true"
    with _quiet(), torch.no_grad():
        quantize(program, file, large, rehearse)


def _make_optional(graph: Any, name: str) -> None:
    """The input is all zeros unless it is given, so that the graph takes just what the tokenizer returns."""
    from onnxscript import ir

    index, old = next((index, value) for index, value in enumerate(graph.inputs) if value.name == name)
    zero = ir.tensor(np.zeros((1, 1), np.int64), name=name)
    given = ir.Value(name=name, type=old.type, shape=ir.Shape([None, None]), const_value=zero)
    shape = ir.node("Shape", [graph.inputs[0]], name=f"node_{name}_shape")
    spread = ir.node("Expand", [given, shape.outputs[0]], name=f"node_{name}_spread")
    shape.outputs[0].name, spread.outputs[0].name = f"{name}_shape", f"{name}_spread"
    spread.outputs[0].type, spread.outputs[0].shape = old.type, old.shape
    graph.insert_before(graph.node(0), [shape, spread])
    old.replace_all_uses_with(spread.outputs[0])
    graph.inputs[index] = given
    graph.register_initializer(given)


def write_config(task: Task, model: TaskModel, labels: Sequence[str], folder: Path) -> None:
    config = copy.deepcopy(task.pretrained.config)
    config.update(task.backbone_kind()[1] | {"architectures": [type(model.backbone.model).__name__]})
    if labels:
        config.id2label, config.label2id = dict(enumerate(labels)), {name: index for index, name in enumerate(labels)}
    config.save_pretrained(folder)


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter and the quantizer warn of things that the check against the source covers."""
    handlers, disabled = logging.root.handlers[:], logging.root.manager.disable
    logging.disable(max(disabled, logging.WARNING))
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.root.handlers[:] = handlers
        logging.disable(disabled)


class OnnxModel:
    def __init__(self, folder: Path, task: Task, device: torch.device) -> None:
        runtime: Any = import_extra("onnxruntime", extra="onnx", needed_by="An ONNX export")
        options = runtime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 3
        providers: list[Any] = ["CPUExecutionProvider"]
        if device.type == "cuda" and "CUDAExecutionProvider" in runtime.get_available_providers():
            providers.insert(0, ("CUDAExecutionProvider", {"device_id": device.index}))
        try:
            self.session = runtime.InferenceSession(str(folder / FILE), options, providers)
        except Exception as error:  # ONNX Runtime's errors share no other base
            raise RunError(f"{folder / FILE} is missing or damaged: {error} Export it again.") from error
        if device.type != "cpu" and self.session.get_providers()[0] == "CPUExecutionProvider":
            cure = "Install onnxruntime-gpu in place of onnxruntime, or set" if device.type == "cuda" else "Set"
            log.warning("%s runs on the CPU: ONNX Runtime cannot use %s. %s device=cpu.", folder, device, cure)
        self.task, self.names = cast(Traceable, task), [entry.name for entry in self.session.get_inputs()]
        self.is_int8 = BY_TOKEN in self.session.get_modelmeta().custom_metadata_map

    def __call__(self, batch: Batch) -> Tensor:
        return self.task.run_graph(self._run, batch)

    def _run(self, inputs: dict[str, Tensor]) -> Any:
        given = {name: inputs[name].numpy() for name in self.names}
        arrays = self._by_length(given) if self.is_int8 and "attention_mask" in given else self.session.run(None, given)
        first, *more = map(torch.from_numpy, arrays)
        return (first, *more) if more else first

    def _by_length(self, inputs: dict[str, np.ndarray]) -> list[np.ndarray]:
        """Without padding, which changes how sums are rounded. In 8 bits, that grows into other answers."""
        lengths, joined = inputs["attention_mask"].sum(1), dict[int, np.ndarray]()
        for length in np.unique(lengths)[::-1]:
            rows = np.flatnonzero(lengths == length)
            found = self.session.run(None, {name: array[rows, :length] for name, array in inputs.items()})
            for index, (array, output) in enumerate(zip(found, self.session.get_outputs(), strict=True)):
                if isinstance(output.shape[0], int):  # it is not of the batch, as a CRF's transitions
                    joined[index] = array
                else:
                    whole = joined.setdefault(index, np.zeros((len(lengths), *array.shape[1:]), array.dtype))
                    whole[rows, : array.shape[1]] = array
        return list(joined.values())
