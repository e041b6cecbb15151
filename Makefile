PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
NATIVE = $(wildcard pmcd/native/*.c pmcd/native/*.h) pmcd/native/build.py

# An x86 guest is MODEL/KERNEL.
X86_USUAL = sapphirerapids/6.12 alderlake/6.1 zen4/6.1 alderlake-p/6.12 haswell/6.1
X86_MODELS = haswell skylake cascadelake icelake icelakex sapphirerapids alderlake alderlake-p \
	zen2 zen3 zen4
X86_ALL = $(X86_MODELS:=/6.1) $(X86_MODELS:=/6.12) zen5/6.12
# These guests go by their own instruction counts, so they can share the host. POWER cannot.
TOGETHER = $(MAKE) --no-print-directory --jobs $(shell nproc) --output-sync --keep-going

.PHONY: demo test test-vm test-vm-all test-sanitizers lint bench clean

demo: $(VENV)/installed
	@PATH="$(abspath $(BIN)):$$PATH" sh docs/demo.sh

test: $(VENV)/installed
	$(BIN)/python -m pytest $(ARGS)

test-vm: $(VENV)/installed
	$(TOGETHER) guest-arm64 $(X86_USUAL:%=guest-x86/%)
	$(BIN)/python -m tests.vm ppc64el $(ARGS)

test-vm-all: $(VENV)/installed
	$(TOGETHER) guest-arm64 $(X86_ALL:%=guest-x86/%)
	$(BIN)/python -m tests.vm ppc64el $(ARGS)
	$(BIN)/python -m tests.vm ppc64el --cpu power10 $(ARGS)

guest-arm64:
	$(BIN)/python -m tests.vm arm64 --deadline 1200 $(ARGS)

guest-x86/%:
	$(BIN)/python -m tests.vm x86_64 --cpu $(*D) --kernel $(*F) --deadline 1200 $(ARGS)

test-sanitizers: $(VENV)/installed
	$(BIN)/python -m tests.sanitizers $(ARGS)

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo
	for file in pmcd/native/*.c; do \
		$(CC) -O2 -Wall -Wextra -Wshadow -Wconversion -Werror -c $$file -o /dev/null || exit 1; \
	done

bench: $(VENV)/installed
	$(BIN)/python -m compileall -q pmcd pmcctl
	$(BIN)/python -m tests.bench $(ARGS)

clean:
	rm -rf $(VENV) build *.egg-info pmcd/native/*.so

# In compat mode the checkout is a plain path entry, which adds nothing to a command's start-up.
$(VENV)/installed: pyproject.toml $(NATIVE)
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --disable-pip-version-check \
		--config-settings editable_mode=compat --editable '.[all,test,lint]'
	$(BIN)/python -m compileall -q pmcd pmcctl
	touch $@
