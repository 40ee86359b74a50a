import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

from nlpexp.training.batching import UpdateOrder, micro_batches, share_out
from nlpexp.training.optimizers import AdamW, Schedule

LENGTHS = st.lists(st.integers(1, 300), min_size=1, max_size=50).map(np.array)


def test_each_epoch_has_every_example_once_in_a_new_order():
    plan = UpdateOrder(10, 4, seed=0)
    epochs = [[index for step in steps for index in plan.update(step)[1]] for steps in ((1, 2, 3), (4, 5, 6))]
    assert sorted(epochs[0]) == sorted(epochs[1]) == list(range(10))
    assert epochs[0] != epochs[1]
    assert UpdateOrder(10, 4, seed=0).update(5) == plan.update(5)


@given(LENGTHS, st.integers(1, 4), st.integers(1, 900), st.booleans())
def test_division_keeps_every_example_and_the_token_limit(lengths, processes, limit, packed):
    shares = share_out(range(len(lengths)), lengths, processes)
    batches = [batch for share in shares for batch in micro_batches(share, lengths, limit, packed=packed)]
    assert sorted(index for batch in batches for index in batch) == list(range(len(lengths)))
    for batch in batches:
        assert len(batch) == 1 or (lengths[batch].sum() if packed else lengths[batch].max() * len(batch)) <= limit
    assert np.ptp([lengths[share].sum() for share in shares]) <= lengths.max()


@pytest.mark.parametrize(
    ("name", "schedule", "options"),
    [
        ("linear", Schedule(warmup_ratio=0.2), {}),
        ("cosine", Schedule(shape="cosine", warmup_steps=4), {}),
        ("cosine_with_restarts", Schedule(shape="cosine", warmup_steps=4, cycles=2), {"num_cycles": 2}),
        ("polynomial", Schedule(shape="polynomial", warmup_steps=4), {"power": 2, "lr_end": 0}),
        ("constant_with_warmup", Schedule(shape="constant", warmup_steps=4), {}),
    ],
)
def test_schedules_are_those_of_transformers_without_the_first_rate_of_zero(name, schedule, options):
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1)
    [theirs] = transformers.get_scheduler(name, optimizer, 4, 20, options).lr_lambdas
    expected = [theirs(step) for step in (1, 2, 3, 4, *range(4, 20))]
    assert [schedule.factor(step, 20) for step in range(1, 21)] == pytest.approx(expected)


def test_weight_decay_spares_biases_and_norms():
    weights = dict(torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.LayerNorm(2)).named_parameters())
    for weight in weights.values():
        torch.nn.init.ones_(weight).grad = torch.zeros_like(weight)
    AdamW(lr=0.5, weight_decay=0.5).build(weights).step()
    assert {name: w.mean().item() for name, w in weights.items()} == dict.fromkeys(weights, 1) | {"0.weight": 0.75}
