PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
LONG_TESTS := tests/releases tests/sim tests/e2e/test_kills.py tests/e2e/test_demo.py tests/schedule/test_properties.py
LONG_TESTS += tests/schedule/test_efficient.py tests/schedule/test_cooling.py tests/world/test_sabotage.py tests/e2e/test_manual.py
LONG_TESTS += tests/e2e/test_differences.py tests/e2e/test_selftest.py tests/e2e/test_busy_repository.py
LONG_TESTS += tests/web/test_page.py tests/world/test_month.py
LONG_TESTS += tests/e2e/test_host.py
LONG_TESTS += tests/e2e/test_coding_agents.py

.PHONY: demo test test-sim test-month test-long test-gpu wheels test-containers test-slurm test-cluster test-own-cluster test-lab install-ray test-frameworks test-systemd test-alerts lint format generate bench test-install fixtures screenshot install

demo: install  ## watch gpuco work on simulated cards
	$(BIN)/gpuco demo

test: install  ## needs no GPU
	$(BIN)/pytest --numprocesses 4 --dist worksteal --durations 10 $(addprefix --ignore=,$(LONG_TESTS)) $(ONLY)

test-sim: install  ## 200 seeds of the simulator; or SEEDS=N [FIRST=N] of them; or SEED=N [STORY=1] and its digest
	@$(BIN)/python -m tests.world $(if $(SEED),--seed $(SEED)) $(if $(STORY),--story) $(if $(SEEDS),--seeds $(SEEDS)) $(if $(FIRST),--first $(FIRST))

test-month: install  ## a month of a lab of twelve users, with faults; or DAYS=N [SEED=N]
	@$(BIN)/python -m tests.world.month $(if $(DAYS),--days $(DAYS)) $(if $(SEED),--seed $(SEED))

test-long: install  ## upgrades from earlier releases, hundreds of kills, and long simulations
	$(BIN)/pytest --numprocesses 4 --dist worksteal --durations 10 $(LONG_TESTS)

test-cluster: test-own-cluster test-lab  ## a real Ray on the mock

# Ray probes outside addresses, so it runs where no route leads out.
WITHOUT_ROUTE = unshare $(if $(filter 0,$(shell id -u)),,--map-root-user) --net sh -c 'ip link set lo up && exec "$$@"' -
RAY_TESTS = $(WITHOUT_ROUTE) $(BIN)/pytest -o addopts=--import-mode=importlib -o cache_dir=.pytest_cache/$@ --durations 5

test-own-cluster: install-ray .venv-frameworks/installed  ## one user's cluster of two nodes, and torchrun across them
	$(RAY_TESTS) tests/cluster/transport --ignore tests/cluster/transport/lab $(ONLY)

test-lab: install-ray  ## a lab of three nodes and four users; needs root
	$(RAY_TESTS) tests/cluster/transport/lab $(ONLY)

install-ray: install
	$(BIN)/pip install --quiet --editable '.[cluster]'

# In an environment of its own, since the frameworks take a gigabyte or more.
test-frameworks: .venv-frameworks/installed  ## Lightning, Trainer, Keras, Hydra, Snakemake, submitit and launchers, on the CPU
	.venv-frameworks/bin/pytest -o addopts=--import-mode=importlib -o cache_dir=.pytest_cache/frameworks --numprocesses 2 tests/frameworks $(ONLY)

.venv-frameworks/installed: pyproject.toml
	$(PYTHON) -m venv .venv-frameworks
	.venv-frameworks/bin/pip install --quiet --editable '.[frameworks]' pytest pytest-timeout pytest-xdist hypothesis
	touch $@

# It needs only what gpuco needs, so with WHEELS=FOLDER it installs from `make wheels`' folder, without a network.
test-gpu: .venv-gpu/installed  ## `gpuco doctor --test`: real CUDA work on one idle card; writes gpu-report/
	.venv-gpu/bin/gpuco doctor --test --out gpu-report $(ONLY)

.venv-gpu/installed: pyproject.toml
	$(PYTHON) -m venv .venv-gpu
	.venv-gpu/bin/pip install --quiet $(if $(WHEELS),--no-index --find-links $(WHEELS) gpuco,--editable .)
	touch $@

wheels:  ## gpuco and all that it needs, in wheels/, for a machine with this Python and no network
	$(PYTHON) -m pip wheel --quiet --wheel-dir wheels .

test-containers: install  ## a real podman; needs root, podman, runc and a static busybox
	$(BIN)/pytest -o addopts=--import-mode=importlib tests/containers $(ONLY)

test-slurm: install  ## the same scripts under Debian's Slurm and under gpuco; needs root and apt, and installs nothing
	tests/slurm/run $(BIN)/pytest -o addopts=--import-mode=importlib tests/slurm $(ONLY)

test-alerts:  ## the Prometheus rules; needs promtool
	cd monitoring && promtool check rules gpuco.rules.yml && promtool test rules rules.test.yml

test-systemd: install  ## the units under a real systemd, in QEMU; needs root
	tests/systemd/run

lint: install  ## needs Python 3.11 or newer, and is very slow with NumPy 2.6
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

format: install
	$(BIN)/ruff check --fix-only --quiet
	$(BIN)/ruff format

generate: install  ## the typed code that follows from the table of options, and docs/reference/
	$(BIN)/python tools/generate_options.py
	$(BIN)/python -m tools.reference

bench: install  ## speed and memory against their targets; run nothing else meanwhile
	$(BIN)/pip install --quiet --editable '.[bench]'
	$(BIN)/python -m benchmarks $(ONLY)

fixtures: install
	$(BIN)/python fixtures/make.py

screenshot: install  ## renews the pictures of `top` and `web`
	$(BIN)/python docs/screenshot.py
	$(BIN)/python -m docs.web_screenshot

test-install: install  ## pip, pipx and uv, from a wheel and a git URL, and each extra, outside the checkout
	$(BIN)/pytest -o addopts=--import-mode=importlib -o cache_dir=.pytest_cache/install --durations 8 tests/install $(ONLY)

# Compiled ahead, as pip does for a wheel, or PYTHONDONTWRITEBYTECODE would slow every command.
install: $(VENV)/installed
	@$(BIN)/python -m compileall -q gpuco

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
