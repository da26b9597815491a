PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin

.PHONY: demo test lint clean

demo: $(VENV)/installed
	mkdir -p build
	$(BIN)/nearkin fit examples/penguins.csv --target species -o build/penguins.nearkin
	$(BIN)/nearkin predict build/penguins.nearkin examples/new_penguins.csv
	$(BIN)/nearkin explain build/penguins.nearkin examples/new_penguins.csv --row 0

test: lint
	$(BIN)/pytest -q -n 2 --dist worksteal

lint: $(VENV)/installed-for-tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

clean:
	rm -rf $(VENV) build dist

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "nearkin needs Python 3.11 or later: try make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q --disable-pip-version-check -e .
	touch $@

$(VENV)/installed-for-tests: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q --disable-pip-version-check -e '.[test]'
	# The tests use only the SageMaker SDK's serializers, and its dependencies would pin old libraries.
	$(BIN)/pip install -q --disable-pip-version-check --no-deps sagemaker==2.257.7
	touch $@ $(VENV)/installed
