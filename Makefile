# Chains Parity's scripts. Written for GNU Make 3.81; `make help` lists the targets.

CONFIG ?= model.config

quote = '$(subst ','\'',$(1))'
export PARITY_HOME := $(shell cd "$$(dirname $(call quote,$(strip $(MAKEFILE_LIST))))" && pwd)
home := "$$PARITY_HOME"
# In a wheel this file lies inside the package.
package := "$$(test -d $(home)/parity && echo $(home)/parity || echo $(home)/..)"

# KEY=value on the command line goes to the scripts as typed: Make neither expands nor exports it.
typed := $(foreach name,$(.VARIABLES),$(if $(findstring command line,$(origin $(name))),$(name)))
settings := $(foreach name,$(filter-out CONFIG PYTHON,$(typed)),$(call quote,$(name)=$(value $(name))))
config := $(call quote,$(value CONFIG))
unexport $(filter-out PYTHON,$(typed))
MAKEOVERRIDES :=

# With PYTHON= nothing is installed. Without it, any python3 will do until .venv exists.
ifeq ($(PYTHON),)
python := $(home)/.venv/bin/python
first_python := "$$(test -x $(python) && echo $(python) || echo python3)"
install := $(first_python) $(package) commands.setup
else
python := "$$PYTHON"
first_python := $(python)
install := :
export PYTHON
endif

# Opens a run, in which the steps meet, and makes one of the targets below it, two steps at a time.
define chain
@command -v $(first_python) >/dev/null || { echo "ERROR" $(first_python) "is not a program; set PYTHON." >&2; exit 2; }; \
PARITY_RUN=$$($(first_python) $(package) core.workdir start $(config) $(settings)) || exit 2; export PARITY_RUN; \
trap 'test ! -d "$$PARITY_RUN" || $(first_python) $(package) core.workdir close "$$PARITY_RUN"' EXIT; trap 'exit 2' INT TERM HUP; \
$(install) for_run "$$PARITY_RUN" && MAKEFLAGS= MAKELEVEL= $(submake) -s -j2 -f $(home)/Makefile $(1)
endef
submake := $(MAKE)

.PHONY: help validate locate matrix no-cell init vendor reference convert run package setup test bench clean
.PHONY: step-reference step-convert step-run step-judge step-locate

help: # List the targets and the config's keys.
	@echo 'make TARGET [CONFIG=model.config] [PYTHON=interpreter] [KEY=value ...]'
	@echo; sed -n 's/^\([a-z]*\):.*# \(.*\)/\1|\2/p' $(home)/Makefile | awk -F'|' '{printf "  %-10s %s\n", $$1, $$2}'
	@echo; $(first_python) $(package) core.keys table

validate: # Convert, run and judge: the whole chain.
	$(call chain,step-judge)

locate: # Validate, and name the layer that broke.
	$(call chain,step-locate)

step-reference:
	$(python) $(home)/validate.py reference "$$PARITY_RUN"
step-convert:
	$(python) $(home)/convert.py "$$PARITY_RUN"
step-run: step-reference step-convert
	PYTHON=$(python) bash $(home)/run_device.sh --no-judge "$$PARITY_RUN"
step-judge: step-run
	$(python) $(home)/validate.py judge "$$PARITY_RUN"
step-locate: step-run
	$(python) $(home)/validate.py locate "$$PARITY_RUN"

matrix: # CONFIGS by ENGINES by PRECISIONS by RUNTIMES by devices, in one table; takes -j.
	@$(install) for_config /dev/null
	@PARITY_MATRIX=$$($(python) $(package) commands.matrix plan $(config) '$(if $(PYTHON),,installing)' $(settings)) || exit 2; \
	export PARITY_MATRIX; trap 'rm -rf "$$PARITY_MATRIX"' EXIT; trap 'exit 2' INT TERM HUP; \
	$(MAKE) -s -k -f $(home)/Makefile $$($(python) $(package) commands.matrix targets "$$PARITY_MATRIX"); \
	$(python) $(package) commands.matrix finish "$$PARITY_MATRIX"; status=$$?; echo; exit $$status

cell-%:
	$(python) $(package) commands.matrix cell "$$PARITY_MATRIX" $*
no-cell:
	@:

reference: setup # Only make the inputs and TensorFlow's outputs, and print their folder.
	@$(python) $(home)/validate.py reference $(config) $(settings)

convert: setup # Only convert, and print the converted file's path.
	@$(python) $(home)/convert.py $(config) $(settings)

run: setup # Run the engine without judging, and print the folder of its outputs.
	@PYTHON=$(python) bash $(home)/run_device.sh --no-judge $(config) $(settings)

package: setup # Bundle a model that passed, with these settings, as files and as a static library.
	@$(python) $(package) commands.package make $(config) $(settings)

init: # Write a commented CONFIG from what MODEL=path declares.
	@$(install) for_config /dev/null
	@$(python) $(package) commands.init init $(config) $(settings)

vendor: # Copy Parity to DEST=folder, for use in another repository.
	@$(first_python) $(package) commands.vendor vendor $(call quote,$(value DEST))

setup: # Make .venv with the packages of the config's engine.
	@$(install) for_config $(config) $(settings)

test: # Run the tests. MODELS=folder adds those on published models.
	@$(has_tests) && $(install) for_tests
	@$(models) && cd $(home) && $(python) -m pytest -n 2 tests

bench: # Measure ONLY=verdicts, locating or speed, or all. MODELS=folder adds published models.
	@$(has_tests) && $(install) for_tests
	@$(models) && cd $(home) || exit; status=0; $(foreach name,$(or $(ONLY),verdicts locating speed),$(python) -m tests.bench.$(name) $(DRAW) || status=1; echo;) exit $$status

has_tests := { test -d $(home)/tests || { echo "ERROR Only a checkout of Parity has its tests." >&2; exit 2; }; }
models = $(if $(MODELS),PARITY_MODELS=$$(cd $(call quote,$(value MODELS)) && pwd) && export PARITY_MODELS,:)

clean: # Remove what Parity put in BUILD_DIR.
	@$(first_python) $(package) core.workdir clean $(config) $(settings)
