"""Listens on a port."""

import logging
import socket

import uvicorn

from nlpexp.errors import ConfigError
from nlpexp.serving.app import LOCAL_NAMES, create_app
from nlpexp.serving.inputs import Limits
from nlpexp.serving.shared_weights import Runs, load_many
from nlpexp.training.choices import Precision

log = logging.getLogger(__name__)


def serve(
    runs: Runs, *, host: str, port: int, device: str | None, precision: Precision, api_key: str | None, limits: Limits
) -> None:
    try:  # before the models load, which takes a while
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise ConfigError(f"Cannot listen on {host}:{port}: {error.strerror}. Set another port, or port=0.") from error
    with listener:
        # Connections inherit this. Without it an answer's body waits 40 ms for its headers to be acknowledged.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        predictors, local = load_many(runs, device, precision), host in LOCAL_NAMES
        if not local and not api_key:
            log.warning("Anyone who can reach %s can use these models. Set NLPEXP_API_KEY to require a key.", host)
        app = create_app(predictors, limits=limits, api_key=api_key, local=local)
        log.info("Serving %s at http://%s:%d", ", ".join(predictors), host, listener.getsockname()[1])
        uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])
