"""Adds nlpexp's configs beside those of `--config-path`, and each `--config-dir`."""

import sys

from hydra.core.config_search_path import ConfigSearchPath
from hydra.plugins.search_path_plugin import SearchPathPlugin


class NlpexpSearchPath(SearchPathPlugin):
    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        if module := sys.modules.get("nlpexp.config.files"):
            for folder in module.SEARCHED.get():
                search_path.append("nlpexp", f"file://{folder}")
