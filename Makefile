PYTHON ?= python3
BIN := .venv/bin
UV := .uv/bin/uv
INSTALL := $(UV) pip install --python $(BIN)/python --constraint constraints.txt
unexport PYTHONDONTWRITEBYTECODE  # the tests start many processes

.PHONY: run install test

run: install
	$(BIN)/hitl $(if $(IMAGES),up "$$IMAGES",demo)

install: .venv/installed

test: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	sh tests/install-programs.sh
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadgroup --no-loadscope-reorder

# Any Python 3 can install uv. It runs in / because pyenv would otherwise apply .python-version.
$(UV):
	cd / && $(PYTHON) -m venv "$(CURDIR)/.uv"
	.uv/bin/python -m pip install --quiet "$$(grep '^uv==' constraints.txt)"

# uv finds the interpreter that .python-version names, or downloads it.
.venv/pyvenv.cfg: .python-version | $(UV)
	$(UV) venv --clear .venv

.venv/installed: pyproject.toml constraints.txt .venv/pyvenv.cfg
	$(INSTALL) --compile-bytecode --editable .
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt .venv/pyvenv.cfg
	$(INSTALL) --editable '.[dev]'
	touch $@ .venv/installed
