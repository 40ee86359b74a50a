import csv
import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

import nlpexp
from nlpexp.config.stored import resolve
from nlpexp.inference.assembly import assemble, load_backbone
from nlpexp.runs.preparation.steps import prepare
from nlpexp.tasks.notes.methods.causal import CausalMethod
from nlpexp.tasks.notes.models import contrastive_loss
from nlpexp.tasks.shapes import SHARED, BatchRng
from nlpexp.training.engines.base import trainable
from nlpexp.training.engines.replicated import Replicated
from nlpexp.training.optimizers import SGD
from nlpexp.training.update import Accumulator
from nlpexp.training.world import World
from tests.support.cases import CASES
from tests.support.commands import Run, read_rows, refusal, succeed, train, write
from tests.support.processes import forked
from tests.support.tiny import CAUSAL, SAMPLES, SCRATCH, tiny

notes = CASES["notes"].overrides
NOTES = SAMPLES / "notes/notes.tsv"
UNEQUAL = [{"title": "Tea"}, {"title": "A long walk", "body": "We left before dawn and came back after dark. " * 2}]


def build(*more):
    """With adapter weights that are not zero."""
    ready = prepare(resolve(notes(*more)))
    torch.manual_seed(0)
    model = assemble(ready.task, ready.adapter, load_backbone(ready.task))
    with torch.no_grad():
        for weight in trainable(model).values():
            weight += 0.05 * torch.randn_like(weight)
    return ready, model


def gradient(model):
    return torch.cat([weight.grad.flatten() for weight in trainable(model).values()])


def whole_batch(ready, model, indices):
    examples = ready.splits["train"].examples.take(indices)
    batch = ready.task.collate(examples, BatchRng(0, 0, 1, indices))
    terms = model.train()("losses", batch.inputs)
    terms |= ready.task.couple(terms.pop(SHARED), examples)
    loss = sum(ready.task.term_weights()[name] * value / batch.counts[name] for name, value in terms.items())
    loss.backward()
    return loss.item(), gradient(model)


def accumulated(ready, model, indices, max_tokens):
    engine = Replicated(model, SGD(lr=0), world=World(torch.device("cpu")), dtype=torch.float32, clip=0)
    engine.clear_gradients()
    passes = []
    model.register_forward_hook(lambda *_: passes.append(1))
    accumulator = Accumulator(ready.task, ready.adapter, engine, ready.splits["train"].examples, max_tokens, 0)
    return accumulator.accumulate(1, 0, indices)[0], gradient(model), len(passes)


@pytest.mark.parametrize(("max_tokens", "passes"), [(1, 9), (4096, 1)])
def test_cached_gradient_is_that_of_one_whole_batch(max_tokens, passes):
    indices, (ready, model) = [0, 1, 9, 30, 50], build("model.dropout=0")
    loss, expected = whole_batch(ready, model, indices)
    found = accumulated(ready, model, indices, max_tokens)
    assert (found[0], found[2]) == (pytest.approx(loss, abs=1e-5), passes)
    torch.testing.assert_close(found[1], expected, atol=1e-5, rtol=1e-3)


def test_two_processes_take_the_step_of_one_whole_batch():
    step = ("model.dropout=0", "optimizer=sgd", "optimizer.lr=1", "trainer.clip=0", "trainer.max_steps=1")
    step += ("trainer.batch_size=5", "task.tag_count=0")
    result = forked("train", *notes(*step, "launcher=ddp", "trainer.max_tokens=1", "run_dir=two"), nproc=2)
    assert result.status == 0, result.err
    torch.testing.assert_close(Run("two").weights, train(*notes(*step)).weights, atol=1e-5, rtol=1e-3)


def test_second_pass_replays_the_dropout_of_the_first():
    ready, model = build(f"model.name={tiny('gpt2')}", "model.dropout=0.3")
    seen = []
    model.register_forward_hook(lambda _module, _inputs, terms: seen.append(terms[SHARED].detach()))
    accumulated(ready, model, [0, 9], 1)
    assert torch.equal(seen[0], seen[2])


def test_contrastive_loss_against_a_loop():
    vectors, excluded = torch.randn(3, 2, 4), torch.eye(6, dtype=torch.bool)
    excluded[0, 1] = excluded[0, 4] = True  # a known pair must not hide the answer itself
    flat, expected = vectors.flatten(0, 1), 0
    for i, partner in enumerate([1, 0, 3, 2, 5, 4]):
        others = [j for j in range(6) if j != i and (i, j) != (0, 4)]
        expected -= ((flat[i] @ flat[partner]).exp() / sum((flat[i] @ flat[j]).exp() for j in others)).log()
    torch.testing.assert_close(contrastive_loss(vectors, excluded), expected)


def test_a_note_is_not_the_negative_of_itself_or_of_a_known_partner():
    ready = prepare(resolve(notes()))
    examples = ready.splits["train"].examples.take(range(6))  # all pairs among three notes
    assert ready.task.couple(torch.randn(6, 2, 4), examples)["contrastive"] == 0


@pytest.mark.parametrize("pooling", ["last", "mean", "mean_and_input"])
@pytest.mark.parametrize("architecture", CAUSAL)
def test_loss_and_embedding_are_those_of_plain_transformers(architecture, pooling):
    keys = (f"model.name={tiny(architecture)}", "task.dimensions=null", "model.dropout=0", f"task.pooling={pooling}")
    ready = prepare(resolve(notes(*keys)))
    task, model = ready.task, assemble(ready.task, ready.adapter, load_backbone(ready.task))
    assert model.backbone.packed == (architecture != "gemma2")
    inputs = task.collate(ready.splits["train"].examples.take([0, 20]), BatchRng(0, 0, 1, [0, 20])).inputs
    terms, tokens = model("losses", inputs), inputs["tokens"]

    plain = transformers.AutoModelForCausalLM.from_pretrained(tiny(architecture))
    with model.backbone.standing_in(task.method.prompts.marker_id, model.head.marker):
        rows = model.backbone.model.get_input_embeddings()(tokens.ids).split(tokens.lengths.tolist())
    results = [plain(inputs_embeds=row[None], output_hidden_states=True) for row in rows]
    logits = torch.cat([result.logits[0] for result in results])[inputs["answers"]]
    ends = [
        [*ids.tolist(), task.method.prompts.marker_id].index(task.method.prompts.marker_id)
        for ids in tokens.ids.split(tokens.lengths.tolist())
    ]
    spans = [slice(end - 1 if pooling == "last" else 1, end) for end in ends]
    states = torch.stack([own.hidden_states[-1][0, span].mean(0) for own, span in zip(results, spans, strict=True)])
    if pooling == "mean_and_input":
        words = torch.stack([row[span].mean(0) for row, span in zip(rows, spans, strict=True)])
        states = torch.cat([torch.nn.functional.normalize(own) for own in (states, words)], 1)
    torch.testing.assert_close(
        terms["generation"], torch.nn.functional.cross_entropy(logits, inputs["targets"], reduction="sum")
    )
    torch.testing.assert_close(
        terms[SHARED].flatten(0, 1), np.exp(1.5) * torch.nn.functional.normalize(states), atol=1e-4, rtol=0
    )


@pytest.mark.parametrize("adapter", ["lora", "prefix", "prompt"])
@pytest.mark.parametrize("architecture", ["llama", "qwen2", "gpt2"])
def test_batch_mates_change_nothing_and_generation_follows_the_training_path(architecture, adapter):
    ready, model = build(f"model.name={tiny(architecture)}", f"adapter={adapter}", "task.constrain_tags=false")
    task = ready.task
    examples = ready.splits["train"].examples
    examples = examples.take([examples.lengths.argmin(), examples.lengths.argmax()])
    with torch.no_grad():
        batch = task.collate(examples, None)
        together = model("outputs", batch.inputs)
        alone = model("outputs", task.collate(examples[:1], None).inputs)
        assert together.tags[0][: len(alone.tags[0])] == alone.tags[0]
        torch.testing.assert_close(together.vectors[0], alone.vectors[0], atol=1e-5, rtol=0)

        tokens, written = batch.inputs["tags"].tokens, alone.tags[0]
        prompt = tokens.ids[: tokens.lengths[0]].tolist()
        with model.backbone.standing_in(task.method.prompts.marker_id, model.head.marker):
            rows = model.backbone(tokens.join([prompt + written]), torch.arange(len(written)) + len(prompt) - 1)
        assert model.backbone.model.get_output_embeddings()(rows).argmax(1).tolist() == written


@pytest.fixture(scope="module")
def run():
    """Its tokenizer has no padding token."""
    folder = SCRATCH / "no-padding"
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny("qwen2"))
    tokenizer.pad_token = None
    tokenizer.save_pretrained(folder)
    transformers.AutoModelForCausalLM.from_pretrained(tiny("qwen2"), pad_token_id=None).save_pretrained(folder)
    learning = (
        "adapter=full",
        "optimizer.lr=1e-2",
        "trainer.max_steps=60",
        "trainer.eval_every=60",
        "task.tag_count=1",
    )
    return train(
        *notes(
            f"model.name={folder}",
            f"run_dir={SCRATCH}/notes",
            "trainer.batch_size=4",
            "task.max_new_tokens=24",
            *learning,
        )
    )


def test_learns_both_losses_and_to_stop(run):
    first, last = run.column("terms")[0], run.column("terms")[-1]
    assert last["generation"] < first["generation"] / 4
    assert run.weights["head.log_scale"] != 3
    free = nlpexp.load(run.folder, task={"constrain_categories": False}).predict(UNEQUAL)
    assert all(0 < len(row["category"]) < 16 and "." not in row["category"] for row in free)


def test_untrained_model_invents_categories_only_when_free():
    run = train(*notes("trainer.max_steps=0"))
    assert {row["category"] for row in run.predictions()} <= set(run.report["labels"])
    scores = succeed("evaluate", "run=run", f"input={NOTES}", "task.constrain_categories=false").out
    assert (run.metrics["test"]["illusion_rate"], json.loads(scores)["illusion_rate"]) == (0, 1)


def test_predict_writes_rows_vectors_and_the_two_columns(run):
    keys = (f"run={run.folder}", f"input={NOTES}")
    succeed("predict", *keys, "output=a.jsonl")
    rows, vectors, ids = read_rows("a.jsonl"), np.load("a.npy"), json.loads(Path("a.ids.json").read_text())
    assert [row["id"] for row in rows] == ids == [f"n{n}" for n in range(1, 49)]
    assert [near["id"] for near in rows[0]["nearest"]] == [ids[i] for i in np.argsort(-vectors @ vectors[0])[1:11]]
    given = list(csv.DictReader(NOTES.read_text().splitlines(), delimiter="\t"))
    np.testing.assert_allclose(nlpexp.load(run.folder).embed(given), vectors, atol=1e-5)

    assert forked("predict", *keys, "output=b.jsonl", "nproc=2", nproc=2).status == 0
    assert read_rows("b.jsonl") == rows
    succeed("predict", *keys, "output=generation_category.csv", "layout=generation_category")
    table = list(csv.reader(Path("generation_category.csv").read_text().splitlines()))
    assert table == [[row["category"], note["category"]] for row, note in zip(rows, given, strict=True)]


def test_evaluate_ranks_given_pairs_as_the_run_did(run):
    scores = json.loads(
        succeed("evaluate", f"run={run.folder}", f"input={NOTES}", f"pairs={NOTES.parent}/test_pairs.tsv").out
    )
    assert scores["mrr"] == pytest.approx(run.metrics["test"]["mrr"])


def test_sampling_is_seeded_and_beams_stay_within_the_categories(run):
    def answers(**settings):
        return [(row["category"], row["tags"]) for row in nlpexp.load(run.folder, task=settings).predict(UNEQUAL)]

    hot = {"do_sample": True, "temperature": 5.0}
    assert answers(**hot) == answers(**hot) != answers(**hot, sample_seed=1)
    assert {category for category, _ in answers(num_beams=3)} <= set(run.report["labels"])


def test_export_runs_in_plain_transformers(run):
    succeed("export", f"run={run.folder}", "format=hf", "output=hf")
    assert nlpexp.load("hf").predict(["Rye loaf"]) == nlpexp.load(run.folder).predict(["Rye loaf"])
    [row] = nlpexp.load(run.folder, task={"constrain_tags": False}).predict(["Rye loaf"])
    prompt = json.loads(Path("hf/templates.json").read_text())["tags"].format(title="Rye loaf", body="", count=1)
    tokenizer, model = (
        transformers.AutoTokenizer.from_pretrained("hf"),
        transformers.AutoModelForCausalLM.from_pretrained("hf"),
    )
    opening = nlpexp.load(run.folder).task.method.prompts._opening
    ids = torch.tensor([opening + tokenizer.encode(prompt, add_special_tokens=False)])
    written = tokenizer.decode(model.generate(ids, max_new_tokens=24)[0, ids.shape[1] :], skip_special_tokens=True)
    assert written == f" {', '.join(row['tags'])}."


def test_tag_that_the_limit_cuts_short_is_dropped_unless_it_is_the_only_one():
    decoder = prepare(resolve(notes("task.constrain_tags=false"))).task.method.decoder
    both, alone = decoder.prompts.answer(["bread", "山顶风景"]), decoder.prompts.answer(["山顶风景"])
    assert decoder.tags(both) == ["bread", "山顶风景"]
    assert decoder.tags(both[:-3]) == ["bread"]
    assert decoder.tags(alone[:-3]) == ["山顶风"]


@pytest.mark.exhaustive
def test_tensor_parallel_prediction_is_the_plain_one():
    run = train(*notes(f"model.name={tiny('qwen3')}", "optimizer.lr=1e-2"))
    keys = ("run=run", "input=" + write("a.jsonl", UNEQUAL), "output=a.out", "engine=deepspeed")
    result = forked("predict", *keys, "nproc=2", nproc=2)
    assert result.status == 0, result.err
    expected = nlpexp.load(run.folder).predict(UNEQUAL)
    assert [(row["category"], row["tags"]) for row in read_rows("a.out")] == [
        (r["category"], r["tags"]) for r in expected
    ]
    assert "needs a CUDA GPU" in forked("predict", *keys, "kernels=true", nproc=2).err
    assert "engine=deepspeed" in refusal("predict", *keys[:3], "kernels=true")


def test_pool_that_dev_and_test_share_is_embedded_once(monkeypatch):
    embedded, batch = [], CausalMethod.prediction_batch
    monkeypatch.setattr(
        CausalMethod, "prediction_batch", lambda self, examples: embedded.extend(examples) or batch(self, examples)
    )
    run = train(*notes("trainer.max_steps=0"))
    pool = Counter(example["notes"] for example in embedded if not example["asked"])
    assert len(pool) > 20
    assert set(pool.values()) == {1}
    scores = succeed("evaluate", "run=run", f"input={NOTES}", f"pairs={NOTES.parent}/test_pairs.tsv").out
    assert json.loads(scores)["mrr"] == pytest.approx(run.metrics["test"]["mrr"])
