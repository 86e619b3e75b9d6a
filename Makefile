PYTHON ?= python3

.PHONY: demo test lint docs survey clean

demo: .venv/ready
	.venv/bin/diffeo demo -o demo --overwrite

test: .venv-dev/ready
	.venv-dev/bin/pytest -n auto --dist loadfile -q

lint: .venv-dev/ready
	.venv-dev/bin/ruff check .
	.venv-dev/bin/ruff format --check .
	.venv-dev/bin/mypy
	.venv-dev/bin/lint-imports

docs: .venv-dev/ready
	.venv-dev/bin/sphinx-build -W -q docs docs/_build

survey: .venv-dev/ready
	.venv-dev/bin/python benchmarks/survey --top 25 --csv survey.csv

clean:
	rm -rf .venv .venv-dev docs/_build docs/gallery

.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
	.venv/bin/pip install -q -e .
	touch $@

# PyTorch goes first, so that the extras accept this version and do not fetch a newer one.
.venv-dev/ready: pyproject.toml
	$(PYTHON) -m venv .venv-dev
	.venv-dev/bin/pip install -q torch==2.13.0
	.venv-dev/bin/pip install -q -e '.[dev]'
	touch $@
