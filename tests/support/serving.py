"""A server in this process."""

import socket
import threading
from contextlib import contextmanager

import uvicorn

from nlpexp.serving.app import create_app


@contextmanager
def serving(predictors, **options):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(create_app(predictors, **options), log_level="warning"))
        (thread := threading.Thread(target=server.run, args=([listener],))).start()
        try:
            yield "http://{}:{}/".format(*listener.getsockname())
        finally:
            server.should_exit = True
            thread.join()
