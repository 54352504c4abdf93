PYTHON ?= python3
VENV ?= .venv
READY = $(VENV)/.installed

.PHONY: demo test lint

demo: $(READY)
	$(VENV)/bin/mmpatchcert demo

test: $(READY)
	$(VENV)/bin/python -m pytest

lint: $(READY)
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

$(READY): setup.py
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python -m pip install --quiet --editable '.[lite,demo,test,lint]'
	touch $@
