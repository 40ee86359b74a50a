import gc
import os
import shutil
import tempfile
from contextlib import contextmanager
from functools import cache

# Before anything imports torch or a tracking library.
SCRATCH = tempfile.mkdtemp(prefix="nlpexp-tests-")
os.environ.update(
    NLPEXP_TEST_SCRATCH=SCRATCH,
    NLPEXP_CACHE=f"{SCRATCH}/cache",
    HF_DATASETS_CACHE=f"{SCRATCH}/datasets",
    HF_MODULES_CACHE=f"{SCRATCH}/modules",
    HF_UPDATE_DOWNLOAD_COUNTS="0",
    HF_HUB_DISABLE_TELEMETRY="1",
    OMP_NUM_THREADS="1",
    TOKENIZERS_PARALLELISM="false",
    GLOO_SOCKET_IFNAME="lo",
    COLUMNS="200",
    WANDB_MODE="offline",
    WANDB_ERROR_REPORTING="false",
    MLFLOW_DISABLE_TELEMETRY="true",
)
os.environ.pop("NLPEXP_DATA", None)

import pytest  # noqa: E402
from hypothesis import settings  # noqa: E402

from nlpexp.cli.process import collect_old_objects_seldom  # noqa: E402

collect_old_objects_seldom()
settings.register_profile("quick", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("quick")
pytest.register_assert_rewrite("tests.support")


@cache
def has_gpu():
    import torch

    return torch.cuda.is_available()


@contextmanager
def gpus_hidden():
    """From this process and from those that it starts."""
    has_gpu()  # the driver reads its variable once, and must not meet the empty one
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CUDA_VISIBLE_DEVICES", "")
        patch.setenv("DS_ACCELERATOR", "cpu")
        for name, value in (
            ("cuda.is_available", False),
            ("cuda.device_count", 0),
            ("backends.mps.is_available", False),
        ):
            patch.setattr(f"torch.{name}", lambda value=value: value)
        yield


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Tests marked `gpu` use one. The others compare in fp32 or start more processes than there are GPUs."""
    if item.get_closest_marker("gpu"):
        item.add_marker(pytest.mark.skipif(not has_gpu(), reason="no CUDA GPU is visible"))
        return (yield)
    with gpus_hidden():
        return (yield)


@pytest.fixture(autouse=True, scope="session")
def fork_server():
    from tests.support.processes import start_server

    with gpus_hidden():
        start_server()


def pytest_addoption(parser):
    parser.addoption("--record-curves", action="store_true", help="write tests/compatibility/curves.json anew")


def pytest_runtest_teardown():
    gc.freeze()  # each run collects garbage, and walking all that is imported would take longer than the run


def pytest_unconfigure():
    shutil.rmtree(SCRATCH, ignore_errors=True)


@pytest.fixture(autouse=True)
def examples_in_this_process(monkeypatch):
    from tests.support import examples

    monkeypatch.setattr(examples.example, "run_script", examples.in_this_process)


@pytest.fixture(autouse=True)
def without_waiting_for_the_disk(monkeypatch):
    """No test cuts the power, and a tiny run would spend a sixth of its time on this. Other processes do wait."""
    monkeypatch.setattr(os, "fsync", lambda _: None)


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    """Tests name their files by relative path, as users do."""
    monkeypatch.chdir(tmp_path)
