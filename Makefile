PYTHON ?= python3
BIN := .venv/bin

.PHONY: app demo test test-quick test-clusters test-hadoop lint hadoop-up hadoop-down bench paper

.venv/base: setup.cfg
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -e .
	$(BIN)/python -m compileall -q anonlib mr
	touch $@

.venv/dev: .venv/base
	$(BIN)/pip install --quiet -e '.[dev,emr,spark]'
	touch $@

# PyTorch is several GB, which uv unpacks much faster than pip.
.venv/ctgan: .venv/dev
	$(BIN)/pip install --quiet uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python -e '.[ctgan]'
	touch $@

app: .venv/base
	$(BIN)/spsv app

demo: .venv/base
	PATH="$(CURDIR)/$(BIN):$$PATH" examples/demo.sh

# The two halves run side by side, because the clusters' tests spend much of their time waiting.
test: .venv/dev
	$(MAKE) --jobs 2 --keep-going test-quick test-clusters

test-quick: .venv/dev
	$(BIN)/pytest -q -n 2 -m 'not hadoop and not spark'

# The Hadoop tests are skipped, with the reason, unless the cluster is up. The Spark tests share one session.
test-clusters: .venv/dev
	$(BIN)/pytest -q -m 'hadoop or spark'

test-hadoop: hadoop-up
	$(BIN)/pytest -q -m hadoop

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

hadoop-up: .venv/dev
	$(BIN)/python -m hadoop.cluster up

hadoop-down: .venv/base
	$(BIN)/python -m hadoop.cluster down

# make bench BENCH="release kanon --scale 0.1" runs a part.
bench: .venv/ctgan
	$(BIN)/python -m bench $(BENCH)

paper: .venv/ctgan
	$(BIN)/python -m bench.paper
