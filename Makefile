PYTHON ?= python3
KERNEL_TESTS = tests/kernels/test_processors.py tests/lddmm tests/cpab tests/data tests/spaces \
	tests/shapes/test_varifold.py tests/registration/test_image_losses.py tests/registration/test_matching.py

.PHONY: demo test test-without-fma test-oldest lint docs survey clean

demo: .venv/ready
	.venv/bin/diffeo demo -o demo --overwrite

test: .venv-dev/ready
	.venv-dev/bin/pytest -n auto --dist loadfile -q

# Fast math lets the compiler take other liberties on a processor without fused multiply-add.
test-without-fma: .venv-dev/ready
	NUMBA_CPU_NAME=generic .venv-dev/bin/pytest -n auto --dist loadfile -q $(KERNEL_TESTS)

test-oldest: .venv-oldest/ready
	.venv-oldest/bin/pytest -n auto --dist loadfile -q tests/io tests/tables tests/cli/test_outputs.py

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
	rm -rf .venv .venv-dev .venv-oldest docs/_build docs/gallery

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

# Each requirement of pyproject.toml at its lowest version. Those were built for Python 3.11.
.venv-oldest/ready: pyproject.toml
	$(PYTHON) -m venv .venv-oldest
	grep -oE '"[A-Za-z0-9-]+>=[0-9.]+' pyproject.toml | sed 's/"//; s/>=/==/' | grep -v hatchling > .venv-oldest/lowest.txt
	.venv-oldest/bin/pip install -q -c .venv-oldest/lowest.txt -e '.[itk,mesh]' hypothesis openpyxl pytest-xdist pyvista
	touch $@
