PYTHON ?= python3
BIN := .venv/bin
SITE := import sysconfig; print(sysconfig.get_path("purelib"))

.PHONY: run test lint bench figures docs outputs site

run: .venv/.installed  ## Print the default MSE table
	@$(BIN)/opebench run

test: .venv/.developing  ## Run the tests
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n auto --dist worksteal

lint: .venv/.developing .venv/types/.installed  ## Check style, types and the direction of imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	.venv/types/bin/mypy
	$(BIN)/lint-imports

bench: .venv/.developing  ## Print the table of speed-ups; ONLY=name runs another benchmark
	$(BIN)/pip install -q doubleml torch_geometric typer  # release 0.1.0 needs typer
	$(BIN)/python benchmarks/main.py $(ONLY)

figures: .venv/.developing  ## Rebuild paper_figs; ONLY=name picks one, and SIZE=quick is a trial run
	$(BIN)/python paper_figs/build.py $(ONLY) --size $(or $(SIZE),published)

docs: .venv/.installed  ## Rewrite the page of methods from the registry
	printf '# Methods\n\nThe output of `opebench list --format markdown`.\n\n' > docs/methods.md
	$(BIN)/opebench list --format markdown >> docs/methods.md

outputs: .venv/.developing  ## Rewrite the output and figures that the manual shows; ONLY=name picks pages
	REFRESH_MANUAL=1 $(BIN)/pytest -q tests/test_manual.py -k '$(ONLY)'

# The pages are gathered as they lie in the repository, so that one link works in both places.
site: .venv/.developing  ## Build the manual in build/site, and fail on a broken link or anchor
	rm -rf build/manual && mkdir -p build/manual
	cp -r README.md CHANGELOG.md docs examples paper_figs build/manual
	$(BIN)/zensical build --clean --strict

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e .
	touch $@

.venv/.developing: .venv/.installed requirements-dev.txt
	$(BIN)/pip install -q -r requirements-dev.txt -e '.[dask,learn]'
	$(BIN)/pip install -q --no-deps --ignore-requires-python obp==0.5.7 vw-estimators==0.2.2
	touch $@

# The stubs come first on this environment's path, and the project's own libraries after them.
.venv/types/.installed: requirements-types.txt | .venv/.installed
	$(PYTHON) -m venv --clear .venv/types
	.venv/types/bin/pip install -q -r requirements-types.txt
	$(BIN)/python -c '$(SITE)' > "$$(.venv/types/bin/python -c '$(SITE)')/libraries.pth"
	touch $@
