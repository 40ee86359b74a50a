import json
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from torch.nn import functional as F

import nlpexp
from nlpexp.config.stored import resolve
from nlpexp.data.findings import Findings
from nlpexp.data.graph.linking import spans_of
from nlpexp.inference.assembly import assemble, load_backbone
from nlpexp.inference.export import example
from nlpexp.runs.preparation.steps import prepare
from nlpexp.tasks.shapes import BatchRng
from tests.support.cases import CASES
from tests.support.commands import check, found, refusal, short, succeed, train, write
from tests.support.examples import readme_code
from tests.support.tiny import SAMPLES, SCRATCH, tiny

knowledge = CASES["knowledge"].overrides
CHINESE = "张三去了青松社，李四在北京的青松社。他是体育新闻的，她去了上海。" * 2


def chinese(*more):
    files = {
        "train": write("c.txt", f"{CHINESE}\n" * 3),
        "triples": write("t.tsv", "青松社\t在\t北京\n张三\t在\t上海\n"),
    }
    return prepare(resolve(knowledge("dataset=files", *(f"dataset.{k}={v}" for k, v in files.items()), *more)))


def plans(ready, count=200):
    [example] = ready.splits["train"].examples.take([0])
    masker = ready.task.collator.masker
    return example, [masker.draw(example["words"], example["links"], np.random.default_rng(n)) for n in range(count)]


def test_mentions_and_words_are_masked_whole_and_within_the_budget():
    _, drawn = plans(chinese())
    for whole in ("青松社", "体育新闻"):
        start = CHINESE.index(whole)
        assert {plan.masked[start : start + len(whole)].mean() for plan in drawn} == {0, 1}
    assert {plan.masked.sum() for plan in drawn} <= {7, 8}  # 15% of the 56 characters that are not punctuation
    assert max(sum(stop - start for start, stop, _ in plan.hidden) for plan in drawn) == 4
    assert not any(plan.masked[CHINESE.index("，")] for plan in drawn)


def test_no_entity_has_both_roles():
    example, drawn = plans(chinese())
    for plan in drawn:
        assert not set(plan.injected[:, 2]) & set(plan.predicted[:, 2])
        assert len(plan.injected) + len(plan.predicted) == len(spans_of(example["links"])) == 10
        assert set(map(tuple, plan.hidden)) <= set(map(tuple, plan.injected))
        assert not any(plan.masked[start:stop].any() for start, stop, _ in plan.predicted)
    assert all(any(len(getattr(plan, role)) for plan in drawn) for role in ("hidden", "predicted"))


def test_batch_keeps_targets_and_links_with_their_tokens_when_the_halves_swap():
    ready = chinese()
    task, examples, kinds = ready.task, ready.splits["train"].examples.take([0, 1]), Counter()
    spell, names = task.pretrained.tokenizer.decode, task.tables.graph.entities
    for epoch in range(100):
        batch = task.collate(examples, BatchRng(0, epoch, 1, [0, 1])).inputs["batch"]
        shown = batch.tokens.ids[batch.positions]
        kinds.update(np.select([shown == 4, shown == batch.targets], ["mask", "kept"], "other").tolist())
        ids = batch.tokens.ids.index_put((batch.positions,), batch.targets)
        for start, stop, entity in spans_of(batch.tokens.links):
            assert spell(ids[start:stop]).replace(" ", "") == names[entity]
        tagged = [spell(ids[batch.tag_positions[(batch.tags - 1) % 4 == place]][:5]) for place in (0, 1, 2)]
        assert tagged[:2] == ["张 青 北 青 上", "松 松 松 松 松"] and tagged[2] == "三 社 京 社 海"
        assert int((batch.tags > 0).sum()) == 2 * 24 and len(batch.tags) == 2 * len(CHINESE)
        assert torch.equal(ids[batch.mention_positions[: len(batch.hidden_ids)]], batch.hidden_ids)
        halves = spell(ids[1 : batch.tokens.lengths[0] - 1]).replace(" ", "").split("[SEP]")
        assert "".join(halves[:: -1 if batch.swapped[0] else 1]) == CHINESE
    assert [kinds[kind] / kinds.total() for kind in ("mask", "other", "kept")] == pytest.approx(
        [0.8, 0.1, 0.1], abs=0.03
    )


def test_long_passage_is_read_whole_and_cut_between_mentions():
    examples = chinese("task.max_length=12", f"dataset.dev={write('d.txt', CHINESE)}").splits["dev"].examples
    parts = examples.take(range(len(examples)))
    assert examples.lengths.max() <= 12
    assert sum(len(part["ids"]) for part in parts) == len(CHINESE)
    assert sum(stop - start for part in parts for start, stop, _ in spans_of(part["links"])) == 24


def test_negatives_follow_the_counts_within_the_type_and_right_answers_are_masked():
    task = prepare(resolve(knowledge())).task
    graph, counts, pizza = task.tables.graph, task.tables.counts + 1, task.tables.graph.entities.index("pizza")
    drawn = task.collator.neighbours.draw(np.array([pizza]), 20_000, np.random.default_rng(0))
    assert {graph.entities[id] for id in drawn.entities[:, 0]} == {"Italy", "flour", "tomato", "cheese", "olive oil"}
    for kind, entities, corrections in zip(drawn.kinds, drawn.entities, drawn.corrections, strict=True):
        chances = counts * (graph.types == graph.types[entities[0]])
        chances = chances / chances.sum()
        np.testing.assert_allclose(np.bincount(entities, minlength=len(counts)) / len(entities), chances, atol=0.015)
        right = np.isin(entities, graph.targets(pizza, kind)) & (np.arange(len(entities)) > 0)
        np.testing.assert_allclose(corrections, np.where(right, -np.inf, -np.log(chances[entities])), rtol=1e-5)


@pytest.mark.parametrize("architecture", ["bert", "roberta", "modernbert", "electra", "deberta-v2"])
def test_loss_terms_against_plain_transformers_and_loops(architecture):
    ready = prepare(resolve(knowledge(f"model.name={tiny(architecture)}", "model.dropout=0", "task.mask_share=0.4")))
    task, indices = ready.task, list(range(30))
    model = assemble(task, ready.adapter, load_backbone(task))
    batch = task.collate(ready.splits["train"].examples.take(indices), BatchRng(0, 0, 1, indices)).inputs["batch"]
    terms, heads = model.losses(batch), model.heads

    plain = transformers.AutoModelForMaskedLM.from_pretrained(tiny(architecture))  # untrained infusion changes nothing
    ids, mask, types = batch.tokens.padded(task.pretrained.pad_id)
    result = plain(ids, mask, output_hidden_states=True, **({"token_type_ids": types} if types.any() else {}))
    logits, states = result.logits[mask.bool()], result.hidden_states[-1][mask.bool()]
    expected = {
        "token": F.cross_entropy(logits[batch.positions], batch.targets, reduction="sum"),
        "order": F.cross_entropy(heads["order"](states[batch.firsts]), batch.swapped, reduction="sum"),
        "tag": F.cross_entropy(heads["tag"](states[batch.tag_positions]), batch.tags, reduction="sum"),
        "mention": 0,
        "neighbour": 0,
    }

    def summary(rows):
        return heads["summary"](rows[None], torch.ones(1, len(rows), dtype=torch.bool))[0]

    spans = [rows[real] for rows, real in zip(batch.mention_spans.rows, batch.mention_spans.real, strict=True)]
    summaries = [summary(states[batch.mention_positions[rows]]) for rows in spans]
    for own, rows in zip(summaries[: batch.hidden], spans, strict=False):
        target = F.gelu(heads["target"].map @ plain.get_input_embeddings()(batch.hidden_ids[rows]).mean(0))
        expected["mention"] += (own - F.layer_norm(target, target.shape)).square().mean()
    for mention, kind, entities, corrections in zip(
        batch.asking, batch.kinds, batch.candidates, batch.corrections, strict=True
    ):
        query = (
            F.pad(summaries[batch.hidden + mention], (0, 1), value=-1 if kind % 2 else 1)
            @ heads["query"].products[kind // 2]
        )
        scores = 10 * F.cosine_similarity(query[None], F.pad(model.entities.weight[entities], (0, 1))) + corrections
        expected["neighbour"] -= scores.log_softmax(0)[0]
    torch.testing.assert_close({term: terms[term] for term in expected}, expected, atol=1e-3, rtol=1e-4)


def test_mention_loss_cannot_be_lowered_by_a_summary_that_says_nothing():
    ready = prepare(resolve(knowledge("task.mask_share=0.4")))
    task, indices = ready.task, list(range(30))
    model = assemble(task, ready.adapter, load_backbone(task))
    batch = task.collate(ready.splits["train"].examples.take(indices), BatchRng(0, 0, 1, indices)).inputs["batch"]
    torch.nn.init.zeros_(model.heads["summary"].norm.weight)
    assert model.losses(batch)["mention"].item() / batch.hidden == pytest.approx(1, abs=0.02)


def test_nothing_to_mask_is_zero():
    path = write("a.txt", "...\n?!\n;\n")
    run = train(
        *knowledge("dataset=files", f"dataset.train={path}", "task.knowledge=false", "task.sentence_order=false"),
        "dataset.dev_share=0.1",
    )
    assert run.column("loss") == [0, 0]
    assert run.metrics["dev"] == {"loss": 0, "token_loss": 0, "token_accuracy": 0}
    assert all("lora" in name for name in run.weights)


@pytest.mark.parametrize(
    ("switch", "gone"),
    [
        ("infusion=false", "infusion"),
        ("type_attention=false", "type_"),
        ("node_attention=false", "attention.key"),
        ("gate=false", "gate"),
        ("sentence_order=false", "order"),
        ("neighbour_weight=0", "products"),
        ("tag_weight=0", "heads.tag"),
    ],
)
@pytest.mark.exhaustive
def test_each_part_has_a_switch(switch, gone, run):
    assert any(gone in name for name in run.weights)
    assert not any(gone in name for name in train(*knowledge(f"task.{switch}")).weights)


def test_opening_stage_trains_only_the_new_weights():
    start = train(*knowledge("adapter=full", "trainer.max_steps=0", "run_dir=start")).weights
    opened = train(*knowledge("adapter=full", "task.opening_share=1")).weights
    moved = {
        name.split(".")[:2][name.startswith("backbone")] for name in start if not torch.equal(start[name], opened[name])
    }
    assert moved == {"infusion", "heads"}


def test_dev_masks_are_fixed_and_urls_and_filters_are_honoured():
    path = write("a.txt", "see https://pizza.example/rice for pizza\nshort\n")
    overrides = (f"dataset.train={path}", f"dataset.dev={path}", "dataset.test=null", "task.min_characters=9")
    graph = ("dataset=files", f"dataset.triples={SAMPLES}/knowledge/triples.tsv", "trainer.max_steps=0")
    first, second = (train(*knowledge(*graph, *overrides, f"seed={seed}", f"run_dir={seed}")) for seed in (1, 2))
    assert first.metrics["dev"]["token_loss"] == second.metrics["dev"]["token_loss"]
    assert [(mention["start"], mention["entity"]) for mention in first.predictions("dev")[0]["mentions"]] == [
        (35, "pizza")
    ]
    assert found(first.report, "train", "filtered")[0]["places"] == ["a.txt:2"]


def test_report_gives_coverage_and_says_when_nothing_links():
    assert check(*knowledge())["graph"]["passages_with_a_mention"] == 35 / 36
    report = check(
        *knowledge(
            "dataset=files", "dataset.train=" + write("a.txt", "one\ntwo\n"), "dataset.triples=" + write("t", "ab,r,cd")
        )
    )
    assert found(report, "train", "no_mentions")
    assert "needs dataset.triples" in refusal("check", *knowledge("dataset=files", "dataset.train=a.txt"))
    assert "task.infusion_layer" in refusal("check", *knowledge("task.infusion_layer=3"))


@pytest.fixture(scope="module")
def run():
    learning = (
        "trainer.max_steps=150",
        "trainer.eval_every=150",
        "task.new_lr=1e-2",
        "task.graph_width=64",
        "optimizer.lr=1e-2",
        "model.dropout=0",
    )
    return train(*knowledge(*learning, "dataset.dev=sample://knowledge/train.txt", f"run_dir={SCRATCH}/knowledge"))


def test_learns_the_neighbours_and_predicts_them(run):
    scores = run.metrics["dev"]
    assert scores["neighbour_mrr"] > max(scores["frequency_mrr"], scores["prior_mrr"]) + 0.1
    assert {"token", "order", "mention", "neighbour", "token_accuracy", "neighbour_accuracy"} <= run.column("terms")[
        0
    ].keys()
    [row] = nlpexp.load(run.folder).predict(["Pesto keeps its colour."])
    [mention] = row["mentions"]
    assert (mention["text"], mention["entity"], mention["type"]) == ("Pesto", "pesto", "dish")
    assert [(guess["relation"], guess["as"]) for guess in mention["neighbours"]] == [
        ("comes from", "tail"),
        ("is made with", "tail"),
    ]


def test_export_is_the_plain_encoder(run):
    succeed("export", f"run={run.folder}", "format=hf", "output=hf")
    _, info = transformers.AutoModelForMaskedLM.from_pretrained("hf", output_loading_info=True)
    assert not info["missing_keys"] and not info["unexpected_keys"]
    assert json.loads(Path("hf/export_check.json").read_text())["largest_difference"] < 1e-3
    [row] = map(json.loads, example.run_script(Path("hf/example.py"), write("a.txt", "Onion soup.")).splitlines())
    [states] = transformers.pipeline("feature-extraction", "hf")("Onion soup.")
    np.testing.assert_allclose(row["embedding"], np.mean(states, 0), atol=1e-5)
    assert len(readme_code("hf")["guesses"]) == 5
    assert prepare(resolve(short("model.name=hf"))).pretrained.linker is None


TAGGED = [{"tokens": ["We", "like", "onion", "soup", "."], "tags": ["O", "O", "B-X", "I-X", "O"]}] * 2
LABELLED = [{"text": "We like onion soup.", "label": "a"}, {"text": "Not today", "label": "b"}]


@pytest.mark.parametrize(
    ("task", "rows", "more"),
    [
        ("tagging", TAGGED, ["task.head=linear", "task.lexicon_input=true"]),
        ("tagging", TAGGED, ["adapter=prompt", "model.padding_free=false", "trainer.gradient_checkpointing=true"]),
        ("classification", LABELLED, ["adapter=full"]),
        ("classification", LABELLED, ["task.head=label_words", "task.template=A {mask} : {text}", "adapter=prompt"]),
    ],
)
def test_run_is_a_backbone_with_linker_and_infusion(run, task, rows, more):
    shutil.copytree(run.folder, "pretrained")
    data = ("dataset=files", f"dataset.train={write('a.jsonl', rows)}", "dataset.dev=a.jsonl")
    tuned = train(f"task={task}", "model.name=pretrained", *data, *more)
    shutil.rmtree("pretrained")
    tuned.folder.rename("moved")
    predictor = nlpexp.load("moved")
    assert predictor.predict(rows)[0] == json.loads(Path("moved/predictions/dev.jsonl").read_text().splitlines()[0])

    examples = list(
        predictor.task.encode(list(predictor.read(predictor.tables_of(rows[::-1]), Findings())), Findings())
    )
    batch, backbone = predictor.task.collate(examples, None), predictor.model.backbone
    tokens = batch.inputs["tokens"]
    start, stop, _ = spans_of(tokens.links)[-1]
    assert predictor.task.pretrained.tokenizer.decode(tokens.ids[start:stop]) == "onion soup"
    assert "onion soup" in predictor.task.lexicon_use.names.listed["dish"]
    assert not predictor.task.lexicon_use.is_fed or tokens.marks[start:stop, 0].all()
    if "adapter=full" not in more:
        assert torch.equal(backbone.infusion.mix.weight, run.weights["backbone.infusion.mix.weight"])
    infused = predictor.run(batch)
    backbone.set_packed(False)
    torch.testing.assert_close(predictor.run(batch), infused, atol=1e-4, rtol=0)
    tokens.links = None
    assert (predictor.run(batch) - infused).abs().max() > 1e-3
    assert "no export can do" in refusal("export", "run=moved", "format=onnx")


def test_other_runs_are_no_backbone():
    train()
    assert "export it with format=hf" in refusal("check", *short("model.name=run"))
