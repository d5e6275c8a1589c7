PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint docs

demo: .venv/installed
	$(BIN)/w2vrnn demo

test: .venv/installed-dev
	$(BIN)/pytest -q $(TESTS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed
	$(BIN)/python docs/write_commands.py

.venv/installed: setup.cfg
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install -q -e '.[dev]'
	touch $@

# PyTorch, ONNX Runtime, gensim and KenLM, which tests compare with. The last two need a C++ compiler.
.venv/installed-references: .venv/installed-dev
	.ci/install-references $(BIN)/python
	touch $@

.venv-lowest/installed: setup.cfg
	$(PYTHON) -m venv .venv-lowest
	$(PYTHON) .ci/lowest.py > .venv-lowest/constraints.txt
	.venv-lowest/bin/pip install -q -c .venv-lowest/constraints.txt -e '.[svd,bpe]' pytest hypothesis
	touch $@
