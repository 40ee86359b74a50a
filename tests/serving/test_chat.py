"""`/v1/chat/completions`, through OpenAI's own client."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import openai
import pytest

import nlpexp
from nlpexp.models.causal import CausalBackbone
from nlpexp.serving.chat import Reply
from tests.support.commands import train
from tests.support.generation import ANSWERS, learned
from tests.support.processes import wait_until
from tests.support.serving import serving

slow = pytest.mark.exhaustive
PARCEL = "Where is my parcel?"


@contextmanager
def client_of(predictors):
    with serving(predictors, api_key="key") as address:
        own = openai.DefaultHttpxClient(trust_env=False)
        with openai.OpenAI(base_url=f"{address}v1", api_key="key", max_retries=0, http_client=own) as client:
            yield client


@pytest.fixture(scope="module")
def client():
    with client_of({"run": nlpexp.load(learned().folder)}) as opened:
        yield opened


def ask(client, question=PARCEL, **options):
    given = {"model": "run", "messages": [{"role": "user", "content": question}]}
    return client.chat.completions.create(**given | options)


@pytest.mark.parametrize(
    ("options", "text", "reason"),
    [
        ({}, ANSWERS[PARCEL], "stop"),
        ({"temperature": 0, "stop": ["late, 青", "is not"], "n": 1, "presence_penalty": 0}, "It is", "stop"),
        ({"max_tokens": 1}, None, "length"),
    ],
)
def test_a_stream_joins_up_to_the_whole_answer(client, options, text, reason):
    whole = ask(client, **options)
    [choice] = whole.choices
    assert (choice.message.content, choice.finish_reason) == (text or choice.message.content, reason)
    assert whole.usage.total_tokens > whole.usage.completion_tokens >= options.get("max_tokens", 2)
    *chunks, last = ask(client, stream=True, stream_options={"include_usage": True}, **options)
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == choice.message.content
    assert (chunks[-1].choices[0].finish_reason, last.usage) == (reason, whole.usage)


def test_words_arrive_while_the_model_writes_and_a_client_that_leaves_stops_it(client, monkeypatch):
    listen, heard, has_left = Reply.listen, [], threading.Event()

    def waiting(reply, text):
        if heard and heard[-1][0]:
            assert has_left.wait(30)
            wait_until(lambda: not listen(reply, text))
        heard.append((text, listen(reply, text)))
        return heard[-1][1]

    monkeypatch.setattr(Reply, "listen", waiting)
    with ask(client, stream=True) as stream:
        first = next(piece for chunk in stream if (piece := chunk.choices[0].delta.content))
    has_left.set()
    wait_until(lambda: heard and not heard[-1][1])  # the first piece can arrive before it is noted
    assert ANSWERS[PARCEL].startswith(first) and len(heard[-1][0]) < len(ANSWERS[PARCEL])


def test_a_seed_repeats_a_sample(client):
    def sampled(**seed):
        return tuple(ask(client, "x" * n, temperature=2, **seed).choices[0].message.content for n in (1, 5, 9))

    assert sampled(seed=0) == sampled(seed=0) != sampled(seed=-1)
    assert len({sampled() for _ in range(3)}) > 1


@slow
def test_clients_at_once_share_batches_and_get_their_own_answers(client, monkeypatch):
    generate, sizes = CausalBackbone.generate, []

    def counted(backbone, tokens, **options):
        health = str(client.base_url).replace("v1/", "health")
        wait_until(lambda: sizes or httpx.get(health, trust_env=False).json()["waiting"] + len(tokens.lengths) == 8)
        sizes.append(len(tokens.lengths))
        return generate(backbone, tokens, **options)

    monkeypatch.setattr(CausalBackbone, "generate", counted)
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda question: ask(client, question), [*ANSWERS] * 2))
    assert [reply.choices[0].message.content for reply in replies] == [*ANSWERS.values()] * 2
    assert len(sizes) <= 2


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"model": "rum"}, openai.NotFoundError, "Did you mean 'run'"),
        ({"n": 2}, openai.BadRequestError, "n: "),
        ({"tools": []}, openai.BadRequestError, "tools: this server lacks it"),
        ({"messages": [{"role": "tool", "content": "a"}], "stream": True}, openai.BadRequestError, "role 'tool'"),
        ({"extra_headers": {"Authorization": "Bearer other"}}, openai.AuthenticationError, "API key"),
    ],
)
def test_refusals_have_openais_shape(client, options, error, message):
    with pytest.raises(error) as raised:
        ask(client, **options)
    assert message in raised.value.body["message"]


@slow
def test_only_runs_that_chat_are_models():
    with client_of({"run": nlpexp.load(train().folder), "chat": nlpexp.load(learned().folder)}) as client:
        assert [model.id for model in client.models.list()] == ["chat"]
        with pytest.raises(openai.BadRequestError, match="task=tagging does not chat"):
            ask(client)
