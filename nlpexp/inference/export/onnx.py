"""Writing a task's graph as ONNX, and running it on ONNX Runtime."""

import logging
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

import torch
from torch import Tensor, nn

from nlpexp.errors import ConfigError, RunError, import_extra
from nlpexp.tasks.base import Batch, Task, TaskModel
from nlpexp.tasks.protocols import Traceable
from nlpexp.tasks.shapes import Graph

log = logging.getLogger(__name__)

FILE = "model.onnx"
SINGLE_FILE_BYTES = 1.8 * 2**30  # protobuf ends at 2 GB; above that the weights go into a file of their own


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
    if not int8:
        program.save(file, external_data=large)
        return
    from nlpexp.inference.export.int8 import Run, quantize  # it needs the onnx extra

    def rehearse(run: Run) -> None:
        for batch in batches:
            cast(Traceable, task).run_graph(run, batch)

    with _quiet(), torch.no_grad():
        quantize(program, file, large, rehearse)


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

    def __call__(self, batch: Batch) -> Tensor:
        return self.task.run_graph(self._run, batch)

    def _run(self, inputs: dict[str, Tensor]) -> Any:
        arrays = self.session.run(None, {name: inputs[name].numpy() for name in self.names})
        first, *more = map(torch.from_numpy, arrays)
        return (first, *more) if more else first
