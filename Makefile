PYTHON ?= $(shell command -v python$$(cat .python-version) || echo python3)
VENV ?= .venv
READY = $(VENV)/.installed

.PHONY: demo test lint bench

demo: $(READY)
	$(VENV)/bin/mmpatchcert demo

test: $(READY)
	$(VENV)/bin/python -m pytest

lint: $(READY)
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

bench: $(READY)
	$(VENV)/bin/python benchmarks/suite.py

$(READY): setup.py
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python -m pip install --quiet --editable '.[lite,demo,test,lint]'
	touch $@
