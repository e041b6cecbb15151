PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
NATIVE = $(wildcard pmcd/native/*.c pmcd/native/*.h) pmcd/native/build.py

.PHONY: demo test test-vm test-sanitizers lint bench clean

demo: $(VENV)/installed
	@PATH="$(abspath $(BIN)):$$PATH" sh docs/demo.sh

test: $(VENV)/installed
	$(BIN)/python -m pytest $(ARGS)

test-vm: $(VENV)/installed
	$(BIN)/python -m tests.vm arm64 --deadline 1200 $(ARGS)
	$(BIN)/python -m tests.vm ppc64el $(ARGS)

test-sanitizers: $(VENV)/installed
	$(BIN)/python -m tests.sanitizers $(ARGS)

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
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
