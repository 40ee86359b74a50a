"""A Hugging Face model behind one call, whether it runs packed or padded."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.nn import functional as F
from transformers import MODEL_FOR_MASKED_LM_MAPPING
from transformers.modeling_layers import GradientCheckpointingLayer

from nlpexp.errors import ConfigError, MissingHead
from nlpexp.models.architectures import architecture, first_position
from nlpexp.models.attention import packed as attention
from nlpexp.models.fast import swaps
from nlpexp.models.fast.last_layer import LastLayer
from nlpexp.models.heads import pooling
from nlpexp.models.inserts.base import Extension, Insert
from nlpexp.models.lower_layers import LowerLayers
from nlpexp.models.placement import visiting
from nlpexp.models.pretrained import Head, Pretrained
from nlpexp.models.tokens import Tokens, moved

Reshape = Callable[[Tensor], Tensor]

VISIT_TOKENS, BY_LAYERS_TOKENS = 1024, 16384


def _same(hidden: Tensor) -> Tensor:
    return hidden


def _by_rows(change: Reshape, hidden: Tensor) -> Tensor:
    return change(hidden.flatten(0, 1)).view_as(hidden)


def _cells(tokens: Tokens) -> np.ndarray:
    """[tokens]: the place of each along the flattened rows of a padded batch."""
    return tokens.sequences() * tokens.lengths.max() + tokens.offsets()


class Backbone(nn.Module):
    """Runs the model's own head on chosen positions only, so that no logit is computed in vain."""

    max_tokens = sys.maxsize
    """In one micro-batch, whatever the settings allow. At 1, examples run alone."""

    def __init__(self, model: Any, pretrained: Pretrained, head: Head, missing: set[str]) -> None:
        """`missing` names the weights that the checkpoint lacks. They and a classifier head always train."""
        super().__init__()
        if head == "encoder" and getattr(model, "pooler", None) is not None:
            model.pooler = None  # nothing reads it, and a masked LM's checkpoint has none
        self.model = model
        self.name = pretrained.name
        self.head = head
        self.bits = pretrained.load_in_bits
        self.prefix: nn.Module | None = None
        self.prompt: Any = None
        self.lower: LowerLayers | None = None
        self.pools_by_mean = False
        self.head_reads = pooling.read_by_head(model) if head == "sequence_classifier" else None
        """`mean` or `last`, where the model's own classifier would not find that among packed or padded tokens."""
        self.workplace: torch.device = model.device
        """The device that it may visit before training, as in `Task.calibrate`."""
        self._visit_dtype = torch.float32
        self._will_be_sharded = pretrained.will_be_sharded
        self.in_step = False
        """Its weights are sharded, so all processes must run it equally often."""
        self.pad_id: int = pretrained.pad_id
        self.uses_types = getattr(model.config, "type_vocab_size", 0) > 0
        self.architecture = architecture(model.config)
        self.packed = False
        # A decoder's classifier looks for the last token of each row, which a packed row would hide.
        decoder = self.architecture.causal or model.config.to_dict().get("is_decoder")
        self.set_packed(pretrained.padding_free and self.architecture.packed and (head == "causal_lm" or not decoder))
        self._freeze(missing)
        self.fast_paths = pretrained.fast_paths
        self.speed_up(model)
        self.last_layer: LastLayer | None = LastLayer(model) if self.fast_paths else None
        self.parent = pretrained.parent
        if self.parent and self.parent.extension:
            self.extend(self.parent.extension, self.parent.insert_weights)

    def speed_up(self, module: nn.Module, *, in_adapter: bool = False) -> None:
        if self.fast_paths:
            swaps.speed_up(module, in_adapter=in_adapter)

    @property
    def inserts(self) -> dict[str, Insert]:
        return {name: module for name, module in self.named_children() if isinstance(module, Insert)}

    def extend(self, extension: Extension, weights: Mapping[str, Mapping[str, Tensor]] | None = None) -> None:
        """Add its inserts, frozen. The Hugging Face model itself stays as it is."""
        depth = len(self.sharding_units())
        for name, insert in extension.inserts(self.model.config).items():
            if insert.layer > depth or depth != self.model.config.num_hidden_layers:
                raise ConfigError(
                    f"The {name} goes in after layer {insert.layer}, and {self.name} has {depth} layers of its own. "
                    "Choose another model."
                )
            if weights:
                insert.load_state_dict(weights[name])
            self.add_module(name, insert.requires_grad_(False))
            self.speed_up(insert)
            if insert.layer == depth:  # it may read the last layer anywhere
                self.last_layer = None

    @contextmanager
    def _inserting(self, tokens: Tokens) -> Iterator[None]:
        with ExitStack() as stack:
            for insert in self.inserts.values():
                rows = np.arange(len(tokens.ids)) if self.packed else _cells(tokens)
                rows += (tokens.sequences() + 1) * (0 if self.prompt is None else self.prompt.length)
                change = partial(_by_rows, insert.for_pass(tokens, rows))
                stack.enter_context(rewriting(self.before(insert), change))
            yield

    def before(self, insert: Insert) -> nn.Module:
        """The module whose output it changes."""
        return self.sharding_units()[insert.layer - 1] if insert.layer else self.model.get_input_embeddings()

    @contextmanager
    def multiplying_in(self, dtype: torch.dtype) -> Iterator[None]:
        """For the passes before training, where no engine sets the precision. What they return stays fp32."""
        self._visit_dtype = dtype
        try:
            yield
        finally:
            self._visit_dtype = torch.float32

    def visiting(self, root: nn.Module | None = None) -> AbstractContextManager[None]:
        """At its `workplace`, with the model that it is part of. It takes no more room there than in training."""
        return visiting(root or self, self.workplace, self._visit_dtype, by_layers=self._will_be_sharded)

    @property
    def visit_tokens(self) -> int:
        """In a batch. Many make up for copying each layer anew."""
        return BY_LAYERS_TOKENS if self._will_be_sharded and self.workplace.type != "cpu" else VISIT_TOKENS

    def set_packed(self, packed: bool) -> None:
        if packed:
            self.model.config._attn_implementation = attention.PACKED
        elif self.prefix is not None:
            self.model.config._attn_implementation = attention.PADDED
        elif self.packed:
            self.model.config._attn_implementation = "sdpa"
        self.packed = packed

    def _freeze(self, missing: set[str]) -> None:
        inside = set(self.model.base_model.parameters())
        for name, parameter in self.model.named_parameters():
            if name in missing and parameter in inside and "pooler" not in name:
                raise ConfigError(f"model.name={self.name}: the checkpoint has no {name} of the right shape.")
            if name in missing and self.head == "masked_lm":
                raise MissingHead(
                    f"{self.name} has no trained masked-LM head ({name} is missing), so it cannot predict words. "
                    "Choose a checkpoint that has one."
                )
            parameter.requires_grad_(name in missing or (parameter not in inside and not self.head.endswith("_lm")))

    def plain(self) -> Any:
        """The Hugging Face model, whole and with its own attention."""
        self.set_packed(False)
        return self.model

    def sharding_units(self) -> list[nn.Module]:
        """The modules whose weights a sharding engine gathers in one go. Each is called at most once in a pass."""
        return [module for module in self.model.modules() if isinstance(module, GradientCheckpointingLayer)]

    @property
    def depth(self) -> int:
        """The number of its layers, or 0 unless they are one stack of distinct ones."""
        depth = getattr(self.model.config, "num_hidden_layers", 0)
        return 0 if self.model.config.is_encoder_decoder or depth > len(self.sharding_units()) else depth

    def top_layers(self, count: int) -> list[nn.Module]:
        if not (depth := self.depth):
            raise ConfigError(f"adapter.layers needs one stack of distinct layers, which {self.name} lacks. Drop it.")
        if count > depth:
            raise ConfigError(f"adapter.layers={count}, but {self.name} has {depth} layers. Lower it, or drop it.")
        return self.sharding_units()[-count:]

    def rest_below(self, count: int) -> None:
        """All that lies below the top `count` layers runs as in prediction from now on."""
        layers = self.top_layers(self.depth)
        self.lower = LowerLayers(self.model, layers, len(layers) - count) if count < len(layers) else None

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.lower:
            for module in self.lower.modules:
                module.training = False
        return self

    def _skipping_lower_layers(self, tokens: Tokens) -> AbstractContextManager[None]:
        lower = self.lower
        if not (lower and lower.can_be_skipped and self.fast_paths and tokens.ids.is_cpu) or self.in_step:
            return nullcontext()
        is_rewritten = self.model.get_input_embeddings()._forward_hooks
        if is_rewritten or any(insert.layer <= len(lower.layers) for insert in self.inserts.values()):
            return nullcontext()

        def run(some: Tokens) -> Tensor:
            return self._run(some.ids[None], some.types[None], _same, _same, pooled=False, **self._row_inputs(some))

        return lower.giving(lower.kept(tokens, run, training=self.training))

    def checkpoint_layers(self) -> None:
        if not self.model.supports_gradient_checkpointing:
            raise ConfigError(f"trainer.gradient_checkpointing: {self.model.config.model_type} does not support it.")
        # The reentrant kind would drop the gradients of prefixes, which reach a layer as keyword arguments.
        enable = getattr(self.model, "activation_checkpointing_enable", None)  # older transformers have the other name
        (enable or self.model.gradient_checkpointing_enable)({"use_reentrant": False})
        self.model.disable_input_require_grads()
        # A replay would miss the hooks of its pass. The last layer's activations are needed first anyway.
        if self.packed and self.last_layer:
            self.model.get_submodule(self.last_layer.name).gradient_checkpointing = False
        for insert in self.inserts.values():
            self.before(insert).gradient_checkpointing = False  # type: ignore[assignment]

    def forward(self, tokens: Tokens, positions: Tensor | None = None, divert: Reshape = _same) -> Tensor:
        """[positions, outputs] for positions among all tokens; without them, the pooled [sequences, outputs].

        `divert` gets the [1, positions, width] hidden states on their way to the head.
        """
        if self._visit_dtype == torch.float32:
            return self._pass(tokens, positions, divert)
        with torch.autocast(tokens.ids.device.type, self._visit_dtype):
            return self._pass(tokens, positions, divert).float()

    def _pass(self, tokens: Tokens, positions: Tensor | None, divert: Reshape) -> Tensor:
        with self._inserting(tokens):
            if self.packed:
                return self._run_packed(tokens, positions, divert)
            if positions is not None:
                positions = moved(torch.from_numpy(_cells(tokens)), positions.device)[positions]
            return self.run_padded(*tokens.padded(self.pad_id), positions, divert)

    @property
    def _averages(self) -> bool:
        return self.pools_by_mean or self.head_reads == "mean"

    def _mean(self, sums: Tensor, counts: Tensor) -> Tensor:
        return pooling.normalised(sums) if self.pools_by_mean else sums / counts

    def run_padded(
        self, ids: Tensor, mask: Tensor, types: Tensor, cells: Tensor | None = None, divert: Reshape = _same
    ) -> Tensor:
        """The same for [sequences, length] inputs, where `cells` count along the flattened rows."""
        if self.packed:
            return self._run_unpadded(ids, mask, types, cells, divert)
        extra = 0 if self.prompt is None else self.prompt.length
        if extra:
            filler = 1 if self.pad_id == 0 else 0  # RoBERTa gives a padding id no position
            ids, mask, types = (F.pad(x, (extra, 0), value=v) for x, v in ((ids, filler), (mask, 1), (types, 0)))

        def write_prompt(embedded: Tensor) -> Tensor:
            return torch.cat(
                [self.prompt().to(embedded.dtype).expand(embedded.shape[0], -1, -1), embedded[:, extra:]], 1
            )

        def choose(hidden: Tensor) -> Tensor:
            if cells is not None:
                return divert(hidden[:, extra:].flatten(0, 1).index_select(0, cells)[None])
            if self._averages:
                real = mask[:, extra:, None]
                return self._mean((hidden[:, extra:] * real).sum(1, keepdim=True), real.sum(1, keepdim=True))
            if self.head_reads == "last":  # in every column, so that it does not matter where the head looks
                last = (mask * torch.arange(mask.shape[1], device=mask.device)).argmax(1)
                return hidden.gather(1, last[:, None, None].expand_as(hidden))
            # An encoder pools its first position, which must be the text's and not the prompt's.
            is_shifted = extra and type(self.model.config) in MODEL_FOR_MASKED_LM_MAPPING
            return hidden.roll(-extra, 1) if is_shifted else hidden

        return self._run(ids, types, write_prompt, choose, pooled=cells is None, attention_mask=mask)

    def _run_unpadded(self, ids: Tensor, mask: Tensor, types: Tensor, cells: Tensor | None, divert: Reshape) -> Tensor:
        """For an exported graph, which takes a padded batch and packs it itself."""
        layout, pooled = attention.Layout.of_mask(mask), cells is None
        positions = mask.cumsum(1) - 1 + first_position(self.model.config)
        row, types, positions = (x.flatten().index_select(0, layout.scatter)[None] for x in (ids, types, positions))
        by_mean = pooled and self._averages
        chosen = layout.gather if by_mean else layout.bounds[:-1].long() if cells is None else layout.gather[cells]

        def choose(hidden: Tensor) -> Tensor:
            hidden = hidden.index_select(1, chosen)
            if by_mean:
                real = mask[..., None]
                return self._mean((hidden.view(*mask.shape, -1) * real).sum(1, keepdim=True), real.sum(1, keepdim=True))
            return hidden.transpose(0, 1) if pooled else divert(hidden)

        reads_one_each = not by_mean if cells is None else statically_known_true(cells.shape[0] == ids.shape[0])
        last = self.last_layer if reads_one_each else None
        with last.only_at(self.model, chosen, row.shape[1]) if last else nullcontext():
            return self._run(row, types, _same, choose, pooled=pooled, position_ids=positions, layout=layout)

    def _run_packed(self, tokens: Tokens, positions: Tensor | None, divert: Reshape) -> Tensor:
        device, slots = tokens.ids.device, None
        pooled = positions is None
        chosen = moved(torch.from_numpy(tokens.starts), device) if positions is None else positions
        members = None
        if pooled and self._averages:  # [sequences, tokens]; a product adds in a fixed order, on a GPU too
            members = moved(torch.from_numpy(np.arange(len(tokens.lengths))[:, None] == tokens.sequences()), device)
            chosen = torch.arange(len(tokens.ids), device=device)
        if self.prompt is not None:
            extra = self.prompt.length
            places = moved(torch.from_numpy(np.arange(len(tokens.ids)) + (tokens.sequences() + 1) * extra), device)
            blank = tokens.ids.new_zeros(len(tokens.ids) + extra * len(tokens.lengths))
            spread = (blank.index_copy(0, places, x) for x in (tokens.ids, tokens.types))
            tokens, chosen = Tokens(next(spread), next(spread), tokens.lengths + extra), places[chosen]
            slots = moved(torch.from_numpy(np.flatnonzero(tokens.offsets() < extra)), device)

        def write_prompt(embedded: Tensor) -> Tensor:
            assert slots is not None
            return embedded.index_copy(1, slots, self.prompt().to(embedded.dtype).repeat(len(tokens.lengths), 1)[None])

        def choose(hidden: Tensor) -> Tensor:
            hidden = hidden.index_select(1, chosen)
            if members is not None:
                hidden = self._mean(members.to(hidden.dtype) @ hidden, members.sum(1, keepdim=True))
            return divert(hidden).transpose(0, int(pooled))  # pooled: a row each

        # Finding the distinct rows would wait for a GPU.
        last = self.last_layer if device.type == "cpu" and members is None else None
        with (
            self._skipping_lower_layers(tokens),
            last.only_at(self.model, chosen.unique(), len(tokens.ids)) if last else nullcontext(),
        ):
            inputs = self._row_inputs(tokens)
            return self._run(tokens.ids[None], tokens.types[None], write_prompt, choose, pooled=pooled, **inputs)

    def _prefixes(self) -> dict[str, Any]:
        return {} if self.prefix is None else {"prefixes": self.prefix()}

    def _row_inputs(self, tokens: Tokens) -> dict[str, Any]:
        device, positions = tokens.ids.device, torch.from_numpy(tokens.offsets() + first_position(self.model.config))
        layout = attention.Layout.plan(tokens.lengths, device, fused=self.fast_paths)
        return {"position_ids": moved(positions, device)[None], "layout": layout}

    def _run(
        self, ids: Tensor, types: Tensor, write_prompt: Reshape, choose: Reshape, *, pooled: bool, **inputs: Any
    ) -> Tensor:
        base = self.model.base_model
        if self.uses_types:
            inputs["token_type_ids"] = types
        inputs |= self._prefixes()
        with ExitStack() as stack:
            if self.prompt is not None:
                stack.enter_context(rewriting(self.model.get_input_embeddings(), write_prompt))
            # BERT pools inside its base model, so there the choice comes one level deeper.
            last = base.encoder if pooled and getattr(base, "pooler", None) is not None else base
            stack.enter_context(rewriting(last, choose))
            logits = self._call_model(ids, inputs)
        return logits if pooled else logits.squeeze(0)

    def _call_model(self, ids: Tensor, inputs: dict[str, Any]) -> Tensor:
        output = self.model(input_ids=ids, **inputs)
        return output.last_hidden_state if self.head == "encoder" else output.logits


@contextmanager
def rewriting(module: nn.Module, change: Reshape) -> Iterator[None]:
    """Pass the hidden states that a module returns through `change`."""

    def hook(_module: nn.Module, _inputs: Any, output: Any) -> Any:
        if isinstance(output, Tensor):
            return change(output)
        if isinstance(output, tuple):
            return (change(output[0]), *output[1:])
        output.last_hidden_state = change(output.last_hidden_state)
        return output

    with module.register_forward_hook(hook):
        yield
