"""A sentence encoder's files, in the hub's cache and on a stand-in for the hub."""

import json
import shutil
from pathlib import Path

import httpx2
import huggingface_hub.constants
import pytest
from huggingface_hub.errors import HfHubHTTPError

from nlpexp.errors import ConfigError
from nlpexp.models.pretrained import Pretrained
from nlpexp.models.sentence_encoders import files
from tests.support.commands import write
from tests.support.tiny import tiny

COMMIT = "a" * 40
HOME = f"hub/models--acme--model/snapshots/{COMMIT}"


@pytest.fixture
def hub(monkeypatch):
    """A cache that transformers has filled. Gives the addresses asked for; each is answered with `status`."""

    def answer(url, **_):
        hub.asked.append(url)
        raise HfHubHTTPError("no", response=httpx2.Response(hub.status, request=httpx2.Request("HEAD", url)))

    hub = answer
    hub.asked, hub.status = [], 429
    shutil.copytree(tiny("bert"), HOME)
    write("hub/models--acme--model/refs/main", COMMIT)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(Path("hub").resolve()))
    monkeypatch.setattr(files, "get_hf_file_metadata", answer)
    monkeypatch.setattr(files, "_ABSENT", set())
    return hub


def without_a_head():
    config = json.loads(Path(HOME, "config.json").read_text())
    write(f"{HOME}/config.json", json.dumps(config | {"architectures": ["BertModel"]}))


def test_likely_sentence_encoder_is_refused_while_its_files_are_unknown(hub):
    without_a_head()
    with pytest.raises(ConfigError, match=r"1_Pooling/config\.json.*model\.recipe=none"):
        assert Pretrained(name="acme/model").sentence_encoder
    assert len(hub.asked) == 1
    assert Pretrained(name="acme/model", recipe="none").sentence_encoder is None and len(hub.asked) == 1


def test_other_models_go_on_with_a_warning(hub, caplog):
    assert Pretrained(name="acme/model").sentence_encoder is None
    assert "taken to be no sentence encoder" in caplog.text


def test_files_that_do_not_exist_are_no_failure(hub, caplog):
    without_a_head()
    hub.status = 404
    for _ in range(2):
        assert Pretrained(name="acme/model").sentence_encoder is None and not caplog.text
    assert len(hub.asked) == len(set(hub.asked)) > 0


def test_cache_serves_without_a_network(hub, caplog):
    write(f"{HOME}/1_Pooling/config.json", '{"pooling_mode_cls_token": true}')
    assert Pretrained(name="acme/model").sentence_encoder.pooling == "first"
    assert "sentence_bert_config.json" in caplog.text
    caplog.clear()
    hub.asked.clear()
    write(f"{HOME}/sentence_bert_config.json", '{"max_seq_length": 64}')
    for absent in ("modules.json", "config_sentence_transformers.json"):
        write(f"hub/models--acme--model/.no_exist/{COMMIT}/{absent}", "")
    assert Pretrained(name="acme/model").own_length == 64 and not caplog.text and not hub.asked
