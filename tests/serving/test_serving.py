import base64
import gc
import re
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest
import soundfile
import uvicorn
from hypothesis import given, settings
from hypothesis import strategies as st

import nlpexp
from nlpexp.errors import DataError
from nlpexp.serving.app import create_app
from nlpexp.serving.batching import Batcher, Busy
from nlpexp.serving.shared_weights import named
from tests.support.cases import CASES
from tests.support.commands import refusal, train
from tests.support.processes import BIN, Program, wait_until
from tests.support.tiny import SAMPLES, SCRATCH, tiny

KEY = "open-sesame"
CLIP = SAMPLES / "speech/clips/dev-01.ogg"
TEXTS = ["Mira Okafor made pizza in Oslo.", "My parcel is late", "?", "😀 <img src=x onerror=alert(1)> risotto " * 20]
UPLOAD = {"audio": {"base64": base64.b64encode(CLIP.read_bytes()).decode()}}


@pytest.fixture(scope="module")
def runs():
    overrides = {task: case.overrides("optimizer.lr=1e-2") for task, case in CASES.items()}
    overrides["prefixed"] = CASES["tagging"].overrides("adapter=prefix", "task.head=linear")
    return {name: train(*own, f"run_dir={SCRATCH}/served/{name}").folder for name, own in overrides.items()}


@pytest.fixture(scope="module")
def client(runs):
    keys = (f"runs=[{','.join(map(str, runs.values()))}]", "port=0", "max_megabytes=0.5", "max_audio_seconds=2")
    with Program(BIN / "nlpexp", "serve", *keys, NLPEXP_API_KEY=KEY) as program:
        wait_until(lambda: "http://" in program.text or program.process.poll() is not None)
        address = re.search(r"http://127\.0\.0\.1:\d+", program.text)
        assert address, program.text
        with httpx.Client(
            base_url=address[0], headers={"Authorization": f"Bearer {KEY}"}, timeout=120, trust_env=False
        ) as client:
            yield client
        assert "Traceback" not in program.text


def rounded(value):
    """Batch mates change the last digits."""
    if isinstance(value, dict):
        return {key: rounded(item) for key, item in value.items()}
    return list(map(rounded, value)) if isinstance(value, list) else pytest.approx(value, abs=2e-3)


def test_runs_share_their_base_weights_and_predict_as_alone(runs):
    predictors = nlpexp.load_many([runs["tagging"], runs["prefixed"] / "model", runs["classification"]])
    first, second, other = (
        {weight.data_ptr() for weight in own.model.backbone.model.base_model.parameters() if not weight.requires_grad}
        for own in predictors.values()
    )
    assert first == second
    assert len(first & other) < len(first) / 2  # another checkpoint, but for biases that are all zero
    for name, predictor in predictors.items():
        assert predictor.predict(TEXTS) == rounded(nlpexp.load(runs[name]).predict(TEXTS))


def test_a_shared_checkpoint_is_mapped_once(runs):
    def mappings():
        gc.collect()
        return Path("/proc/self/maps").read_text().count(f"{tiny()}/model.safetensors")

    before = mappings()
    linear = train("task.head=linear", "run_dir=linear").folder  # it lacks the word head that the others need
    predictors = nlpexp.load_many([linear, runs["tagging"], runs["prefixed"]])
    assert len(predictors) == 3
    assert mappings() - before == 1


def test_names_that_clash_get_their_parents():
    assert list(named(["a/x/run", "a/y/run", "b/other"])) == ["x-run", "y-run", "other"]


@pytest.mark.parametrize("count", [200, pytest.param(2000, marks=pytest.mark.exhaustive)])
@pytest.mark.exhaustive
def test_many_clients_get_what_predict_gives(runs, client, count):
    cases = [(name, {"inputs": [TEXTS[n], TEXTS[n - 1]]}) for name in runs if name != "speech" for n in range(4)]
    expected = [nlpexp.load(runs[name]).predict(body["inputs"]) for name, body in cases]
    cases.append(("speech", {"inputs": [UPLOAD]}))
    expected.append(nlpexp.load(runs["speech"]).predict([soundfile.read(CLIP, dtype="float32")]))
    bad = [
        ("tagging", {"inputs": [{"tokens": 7}]}),
        ("speech", {"inputs": [str(CLIP)]}),
        ("notes", ["x"]),
        ("gone", {}),
    ]

    def ask(number):
        name, body = (cases + bad)[number % len(cases + bad)]
        return client.post(f"/runs/{name}/predict", json=body)

    with ThreadPoolExecutor(16) as pool:
        for number, response in enumerate(pool.map(ask, range(count))):
            if (index := number % len(cases + bad)) < len(cases):
                assert response.json()["predictions"] == rounded(expected[index])
            else:
                assert response.status_code in (404, 422)


@pytest.mark.parametrize(
    ("name", "body", "status", "message"),
    [
        ("taging", b"{}", 404, "Did you mean 'tagging'"),
        ("tagging", b"{", 422, "not valid JSON"),
        ("tagging", b'{"inputs": ["\\ud83d"]}', 422, "not valid JSON"),
        ("tagging", b"[" * 100_000, 422, "not valid JSON"),
        ("tagging", b" " * 600_000, 413, "0.5 MB"),
        ("tagging", {"inputs": ["a"] * 257}, 422, "limit is 256"),
        ("tagging", {"inputs": ["a" * 200_001]}, 422, "200,000 characters"),
        ("classification", {"inputs": ["a", {"text": {}}]}, 422, "input:1"),
        ("classification", {"inputs": ["a", " "]}, 422, "input:1: it is empty. Type a text"),
        ("speech", {"inputs": [{"audio": str(CLIP)}]}, 422, "reads no paths"),
        ("speech", {"inputs": [{"path": str(CLIP)}]}, 422, "reads no paths"),
        ("speech", {"inputs": [{"audio": {"base64": "AAAA"}}]}, 422, "not the base64"),
        ("speech", {"inputs": [UPLOAD] * 2}, 422, "input:1: the audio is too long"),
    ],
    ids=range(13),
)
def test_refusals_name_the_cause(client, name, body, status, message):
    response = client.post(f"/runs/{name}/predict", **{"content" if isinstance(body, bytes) else "json": body})
    assert (response.status_code, message in response.json()["detail"]) == (status, True), response.text


FIELDS = st.sampled_from(
    ["id", "text", "text_pair", "label", "tokens", "tags", "title", "body", "related", "category", ""]
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(FIELDS, inner, max_size=4),
    max_leaves=8,
)


@settings(max_examples=300)
@given(st.sampled_from(list(CASES)), st.lists(VALUES | st.dictionaries(FIELDS, VALUES), max_size=2))
def test_no_input_is_a_server_error(client, name, inputs):
    assert client.post(f"/runs/{name}/predict", json={"inputs": inputs}).status_code in (200, 422)


def test_key_host_health_and_description(client):
    assert [run["task"] for run in client.get("/runs").json()] == [*CASES, "tagging"]
    assert str(SCRATCH) not in client.get("/runs").text
    assert "/runs/{name}/predict" in client.get("/openapi.json").json()["paths"]
    wrong = {"Authorization": "Bearer other"}
    assert client.get("/health", headers=wrong).json()["status"] == "ok"
    assert client.get("/runs", headers=wrong).status_code == 401
    assert client.post("/runs/tagging/predict", json={"inputs": []}, headers=wrong).status_code == 401
    assert client.get("/health", headers={"Host": "elsewhere.example"}).status_code == 400
    assert "Set another port" in refusal("serve", "runs=[a]", f"port={client.base_url.port}")


def test_waiting_requests_share_a_pass_and_a_full_queue_refuses(runs):
    predictors, gate, sizes = nlpexp.load_many([runs["tagging"], runs["speech"]]), threading.Event(), []

    def note(_module, given):
        sizes.append(len(given[1]["tokens"].lengths))
        gate.wait()

    predictors["tagging"].model.register_forward_pre_hook(note)
    batcher = Batcher(predictors, max_queue=4)
    answers = [batcher.submit("tagging", ["first"])]
    wait_until(lambda: sizes)
    answers += [batcher.submit("tagging", inputs) for inputs in (["a", "b"], [7], ["c"])]
    path = batcher.submit("speech", [str(CLIP)])
    with pytest.raises(Busy):
        batcher.submit("tagging", ["one too many"])
    gate.set()
    batcher.close()
    assert sizes == [1, 3]
    assert [[row["id"] for row in answers[n].result().rows] for n in (1, 3)] == [[0, 1], [0]]
    assert isinstance(answers[2].exception(), DataError)
    assert "paths are not read" in str(path.exception())


LARGE = ["Mira Okafor flew to Lisbon. " * 12] * 40


@pytest.fixture
def paced(runs):
    """A batcher whose passes wait for a permit, the permits, and the tokens of each pass so far."""
    predictors, permits, passes = nlpexp.load_many([runs["tagging"]]), threading.Semaphore(0), []

    def wait(_module, given):
        passes.append(len(given[1]["tokens"].ids))
        permits.acquire(timeout=60)

    predictors["tagging"].model.register_forward_pre_hook(wait)
    return predictors, permits, passes


def test_small_request_waits_for_one_micro_batch_however_many_large_ones_run(paced):
    predictors, permits, passes = paced
    batcher = Batcher(predictors, max_queue=9)
    large = [batcher.submit("tagging", LARGE) for _ in range(3)]
    permits.release(4)
    wait_until(lambda: len(passes) == 5)
    small = batcher.submit("tagging", ["Hi"])
    permits.release(2)
    assert len(small.result(30).rows) == 1
    assert not any(answer.done() for answer in large)
    permits.release(1000)
    batcher.close()
    assert max(passes) <= 512
    assert [answer.result().rows for answer in large] == [rounded(predictors["tagging"].predict(LARGE))] * 3


def test_work_is_dropped_when_its_client_hangs_up(paced):
    predictors, permits, passes = paced
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(create_app(predictors), log_level="warning"))
        (thread := threading.Thread(target=server.run, args=([listener],))).start()
        try:
            with httpx.Client(base_url="http://{}:{}".format(*listener.getsockname()), trust_env=False) as client:
                for inputs in (LARGE, ["This one is still waiting."]):
                    with pytest.raises(httpx.ReadTimeout):
                        client.post("/runs/tagging/predict", json={"inputs": inputs}, timeout=0.5)
                    wait_until(lambda: passes and client.get("/health").json()["waiting"] == 0, seconds=30)
                permits.release(1000)
                assert client.post("/runs/tagging/predict", json={"inputs": ["Hi"]}).status_code == 200
        finally:
            permits.release(1000)
            server.should_exit = True
            thread.join()
    assert len(passes) == 2


def test_saved_model_has_a_card(runs):
    card = (runs["tagging"] / "model/README.md").read_text()
    for part in (
        "# roberta-0 for tagging",
        "| train | train.txt | 130 |",
        "| adapter.rank | 8 |",
        "| f1 |",
        "nlpexp.load(",
    ):
        assert part in card
    assert str(SCRATCH) not in card
