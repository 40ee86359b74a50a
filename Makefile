# Pass overrides as ARGS: make train ARGS="task=tagging adapter=prefix"
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
PYTEST := $(BIN)/python -m pytest
# Tests start hundreds of processes, and each would compile its imports anew.
unexport PYTHONDONTWRITEBYTECODE

.DEFAULT_GOAL := help
.PHONY: help install train sweep check prepare suspects evaluate predict suggest align lm index search export report runs serve doctor study scoreboard compare bench gpu-check gpu-bundle test-gpu demo demo-notes lint format test quick-tests test-all test-quality reference constraints

help: ## list the targets
	@awk -F ':.*## ' '/^[a-z%-]+:.*## / {printf "  make %-12s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

install: $(INSTALLED) ## put pip, nlpexp and every extra into .venv

# torch goes first, so that nothing else chooses its build.
$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install -q --upgrade pip
	$(BIN)/python -m pip install -q -c constraints.txt torch
	$(BIN)/python -m pip install -q -c constraints.txt -e ".[all]"
	@touch $@

train: install ## train, select on dev, save and score
	$(BIN)/python train.py $(ARGS)

sweep: install ## train every combination: ARGS="adapter=lora,prefix seed=1,2"
	$(BIN)/python train.py -m $(ARGS)

check: install ## check config and data without loading weights
	$(BIN)/nlpexp check $(ARGS)

prepare: install ## build the cache and show the first encoded examples
	$(BIN)/nlpexp prepare $(ARGS)

suspects: install ## rank the training labels that may be wrong: ARGS="... output=FILE"
	$(BIN)/nlpexp suspects $(ARGS)

evaluate: install ## ARGS="run=DIR input=FILE"
	$(BIN)/nlpexp evaluate $(ARGS)

predict: install ## ARGS="run=DIR input=FILE output=FILE"
	$(BIN)/nlpexp predict $(ARGS)

suggest: install ## choose the rows to label next: ARGS="run=DIR input=FILE output=FILE"
	$(BIN)/nlpexp suggest $(ARGS)

align: install ## ARGS="run=DIR input=MANIFEST output=FILE"
	$(BIN)/nlpexp align $(ARGS)

lm: install ## ARGS="input=FILE output=FILE.arpa"
	$(BIN)/nlpexp lm $(ARGS)

index: install ## ARGS="run=DIR input=FILE output=DIR"
	$(BIN)/nlpexp index $(ARGS)

search: install ## ARGS="index=DIR query=TEXT"
	$(BIN)/nlpexp search $(ARGS)

export: install ## ARGS="run=DIR format=onnx output=DIR"
	$(BIN)/nlpexp export $(ARGS)

report: install ## ARGS="sweep=DIR"
	$(BIN)/nlpexp report $(ARGS)

runs: install ## list the runs under a folder: ARGS="folder=DIR"
	$(BIN)/nlpexp runs $(ARGS)

serve: install ## ARGS="runs=[DIR,DIR]"
	$(BIN)/nlpexp serve $(ARGS)

doctor: install ## the versions, devices, precision and attention that a run would use
	$(BIN)/nlpexp doctor $(ARGS)

study: install ## run experiments/NAME/study.yaml and keep its table: NAME=heads_and_adapters
	$(BIN)/python train.py --config-dir experiments/$(NAME) --config-name study hydra.sweep.dir=sweeps/$(NAME) $(ARGS)
	cp sweeps/$(NAME)/report.md experiments/$(NAME)/results.md

scoreboard: install ## the defaults beside other models and the baselines, on the sets in $$NLPEXP_DATA
	$(BIN)/python -m experiments.defaults $(ARGS)

compare: install ## the defaults against SetFit, model2vec, spaCy and flair: ARGS="--only tweet_emotion"
	$(BIN)/python -m experiments.compare $(ARGS)

bench: install ## time nlpexp against the Hugging Face Trainer: ARGS="--only tagging"
	$(BIN)/python -m experiments.speed.bench $(ARGS)

# A host that has the bundle and no environment has no network to make one, and uses its own Python.
HOST_PYTHON := $(if $(wildcard gpu-bundle),$(if $(wildcard $(BIN)/python),,$(PYTHON)))

gpu-check: $(if $(HOST_PYTHON),,install) ## prove this host in ten minutes, offline, and write gpu-check.md
	@$(or $(HOST_PYTHON),$(BIN)/python) -m experiments.gpu $(ARGS)

gpu-bundle: install ## gather the wheels that a GPU host without a network lacks
	$(BIN)/python -m experiments.gpu.bundle $(ARGS)

demo: install ## train a tagger on the bundled sample and tag a few sentences
	$(BIN)/python train.py task=tagging adapter=lora task.head=label_words run_dir=runs/demo
	$(BIN)/python examples/tag_text.py runs/demo

demo-notes: install ## train a sentence encoder on the bundled notes, index them, and search
	$(BIN)/python train.py task=notes run_dir=runs/demo-notes
	$(BIN)/nlpexp index run=runs/demo-notes input=nlpexp/samples/notes/notes.tsv output=runs/demo-notes/index
	$(BIN)/nlpexp search index=runs/demo-notes/index query="my bread will not rise" k=3

demo-%: install ## the same for classification, generation, knowledge, masked_lm, speech or tagging: make demo-speech
	$(BIN)/python train.py task=$* run_dir=runs/demo-$*
	@head -n 3 runs/demo-$*/predictions/test.jsonl

lint: install ## ruff, mypy and the import layers
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

format: install ## let ruff format the code
	$(BIN)/ruff check --fix-only -q .
	$(BIN)/ruff format -q .

test: install ## lint and the tests, side by side
	@$(MAKE) --no-print-directory -j 2 lint quick-tests

quick-tests: install
	$(PYTEST) -n 2 --dist worksteal $(ARGS)

test-all: install ## lint and every test, in shards that resume; one of them: SHARD=tasks
	@$(BIN)/python -m tests.shards $(SHARD)

test-quality: install ## floors under the headline scores, on real models and the sets in $$NLPEXP_DATA
	OMP_NUM_THREADS=1 $(PYTEST) -n 2 -rP --show-capture=stdout experiments/test_quality.py $(ARGS)

test-gpu: install ## the tests that need a GPU
	$(PYTEST) -m gpu -rs $(ARGS)

reference: install ## write docs/reference.md from the docstrings
	$(BIN)/python docs/reference.py

constraints: install ## write the installed versions to constraints.txt
	{ echo "# The versions that the tests last passed with, on Python 3.11. Written by make constraints."; \
	  $(BIN)/python -m pip freeze --exclude-editable | sed 's/+cpu$$//'; } > constraints.txt
