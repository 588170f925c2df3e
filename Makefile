PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench

demo: .venv/.installed
	$(BIN)/reportgen build -c config.yaml
	@echo "Open output/index.html in a browser."

test: .venv/.installed-dev node_modules
	$(BIN)/pytest -n auto

lint: .venv/.installed-dev node_modules
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	npm run --silent check

bench: .venv/.installed
	$(BIN)/python -m benchmarks.speed

node_modules: package.json
	npm install --silent --no-package-lock
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e .
	touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e ".[dev]"
	touch $@ .venv/.installed
