"""A run's adapter and head, in the files that peft loads."""

import copy
import shutil
from pathlib import Path
from typing import Any, cast

from safetensors.torch import save_file

from nlpexp.errors import ConfigError
from nlpexp.inference.saved import SavedModel
from nlpexp.io.owned import RECORD
from nlpexp.tasks.protocols import Exportable

BASE_CONFIG = "base_config.json"
TASK_TYPES = {
    "sequence_classifier": "SEQ_CLS",
    "token_classifier": "TOKEN_CLS",
    "causal_lm": "CAUSAL_LM",
    "encoder": "FEATURE_EXTRACTION",
}


def write_adapter(saved: SavedModel, model: Any, folder: Path) -> None:
    """`predict` reads the copy in `model/`, which also has the trained weights that peft has no place for."""
    from peft import get_peft_model_state_dict

    network, pretrained, head = model.backbone.plain(), saved.task.pretrained, model.backbone.head
    network.config.to_json_file(folder / BASE_CONFIG)
    config, depth = copy.deepcopy(network.peft_config["default"]), network.config.num_hidden_layers
    weights = get_peft_model_state_dict(network, save_embedding_layers=False)
    whole = _trained_modules(network, has_head=head != "encoder" and not head.endswith("_lm"))
    whole += [name for name in _folded_modules(saved, model) if not _is_inside(name, whole)]
    for name in whole:
        weights |= network.get_submodule(name).state_dict(prefix=f"{name}.")
    named = {f"base_model.model.{name}": weight.detach().contiguous().clone() for name, weight in weights.items()}
    save_file(named, folder / "adapter_model.safetensors", {"format": "pt"})

    if added := network.config.num_hidden_layers - depth:  # peft makes room for them with copies of the first ones
        if config.peft_type != "LORA":
            raise ConfigError(
                f"This run's pooling takes one more layer, which peft cannot add with adapter={saved.adapter.name}. "
                "Use format=hf."
            )
        config.layer_replication = [(0, depth), (0, added)]
    config.base_model_name_or_path, config.revision = pretrained.name, pretrained.commit()
    config.task_type, config.modules_to_save, config.inference_mode = TASK_TYPES.get(head), whole, True
    auto_mapping = {"base_model_class": type(network).__name__, "parent_library": type(network).__module__}
    config.save_pretrained(folder, auto_mapping_dict=None if config.task_type else auto_mapping)
    shutil.copytree(saved.folder, folder / "model", ignore=shutil.ignore_patterns(RECORD, "README.md"))
    for place in (folder, folder / "model/base"):  # an earlier release's files may hold more of train than today's
        saved.task.save_processor(place)


def _is_inside(name: str, modules: list[str]) -> bool:
    return f"{name}.".startswith(tuple(f"{module}." for module in modules))


def _trained_modules(network: Any, *, has_head: bool) -> list[str]:
    """Those that are saved whole: a head with its pooler, and what else has trained beside the adapter."""
    adapted = [name for name, module in network.named_modules() if hasattr(module, "get_base_layer")]
    inside, found = set(network.base_model.parameters()), dict[str, None]()
    for name, weight in network.named_parameters():
        if has_head and weight not in inside:
            found[name.partition(".")[0]] = None
        elif not _is_inside(name, adapted) and (weight.requires_grad or (has_head and ".pooler." in name)):
            found[name.rpartition(".")[0]] = None
    return list(found)


def _folded_modules(saved: SavedModel, model: Any) -> list[str]:
    """Merges the adapter, and names the modules that the task's `fold` then changes or adds."""
    saved.adapter.merge(model.backbone)
    network = model.backbone.plain()
    modules = dict(network.named_modules())
    before = {name: weight.detach().clone() for name, weight in network.named_parameters()}
    cast(Exportable, saved.task).fold(model)
    new = [name for name, _ in network.named_modules() if name not in modules and name.rpartition(".")[0] in modules]
    changed = (name for name, weight in network.named_parameters() if name in before and not weight.equal(before[name]))
    return [*dict.fromkeys(name.rpartition(".")[0] for name in changed), *new]
