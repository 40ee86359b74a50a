"""Settings that the user chose and that do nothing in this run."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from nlpexp.config.nodes import NODES, own_keys
from nlpexp.config.spec import RunSpec
from nlpexp.config.trees import flatten

if TYPE_CHECKING:
    from nlpexp.runs.experiment import Experiment
    from nlpexp.runs.reading import Split
    from nlpexp.tasks.reader import Reader


def idle_settings(experiment: "Experiment", reader: "Reader", dev: "Split | None") -> list[str]:
    """A sentence for each. A node knows of its own keys; those that depend on two nodes stand here."""
    spec = experiment.spec
    nodes = {"task": experiment.task, "trainer": experiment.settings, "scheduler": experiment.schedule}
    nodes |= {"adapter": experiment.adapter, "export": experiment.export, "dataset": experiment.source}
    reasons = {key: why for name, node in nodes.items() for key, why in of_node(name, node).items()}
    return told(spec, reasons | dict(_across_nodes(experiment, reader, dev)))


def of_node(name: str, node: Any) -> dict[str, str]:
    """Any node may have `idle_keys`, which gives the reason for each. A key with a dot is another node's."""
    reasons = node.idle_keys() if hasattr(node, "idle_keys") else {}
    return {key if "." in key else f"{name}.{key}": why for key, why in reasons.items()}


def told(spec: RunSpec, reasons: Mapping[str, str]) -> list[str]:
    return [f"{key} has no effect: {reasons[key]}" for key in spec.chosen if key in reasons]


def _across_nodes(experiment: "Experiment", reader: "Reader", dev: "Split | None") -> Iterator[tuple[str, str]]:

    spec, adapter = experiment.spec, experiment.adapter.name
    if experiment.pretrained.dropout == 0 and getattr(experiment.adapter, "dropout", 0) != 0:
        yield "adapter.dropout", "model.dropout=0 turns off all dropout"
    if not any(getattr(experiment.adapter, key, None) for key in ("layers", "rests")):
        yield "trainer.layer_cache_gb", "there is no adapter.layers"
    elif not experiment.pretrained.fast_paths:
        yield "trainer.layer_cache_gb", "model.fast_paths is false"
    use = next((one for one in experiment.task.decided.decisions if one.key == "task.use_unlabelled"), None)
    if use is None:
        yield from (
            (key, "there are no unlabelled texts") for key in ("task.use_unlabelled", "dataset.unlabelled_limit")
        )
    elif not use.value:
        yield from ((f"dataset.{key}", use.reason) for key in ("unlabelled", "unlabelled_limit"))
    if experiment.settings.metric:
        yield "task.main_score", "trainer.metric is set"
    if not reader.spans.is_used:
        yield from ((f"dataset.{key}", "the data has no character spans") for key in ("overlaps", "offsets"))
    if not {"delimited", "excel", "columns", "json_table"} & set(reader.formats) and not experiment.task.side_files:
        yield "dataset.header", "the data is no CSV, TSV, Excel table or column file"
    if dev is None:
        yield from ((f"trainer.{key}", "there is no dev split") for key in ("eval_every", "patience", "select"))
    elif not dev.findings.count("held_out"):
        yield from ((f"dataset.{key}", "there is a dev split") for key in ("dev_seed", "least_dev", "cross_fit_below"))
        if experiment.source.dev_share:  # 0 skips the estimate
            yield "dataset.dev_share", "there is a dev split"
    settings = dict(flatten({node: spec.config[node] for node in NODES}))
    for key in own_keys(spec.config):
        alike = [name for name in settings if name.endswith(f".{key}")]
        if alike and all(settings[name] != spec.config[key] for name in alike):
            yield key, f"it is a key of your own, and nlpexp's is {alike[0]}"
    for key in (key for key in spec.chosen if key.startswith("rates.")):
        if "optimizer.lr" in spec.chosen:
            yield key, "optimizer.lr is set"
        elif key != f"rates.{adapter}" and spec.target("adapter").startswith("nlpexp."):
            yield key, f"the adapter is {adapter}"
    if "candidates" not in spec.config["model"]:
        yield from ((key, "the model is named") for key in spec.chosen if key.startswith("model.candidates"))
    if "adapter.targets" in spec.chosen:
        yield "lora_targets", "adapter.targets is set"
    elif not hasattr(experiment.adapter, "rank"):
        yield "lora_targets", f"the adapter is {adapter}"
