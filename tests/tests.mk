# Set-up, tests, linters and benchmarks. A folder of tests may add to the variables below in a .mk file of its own.
VENV := $(CACHE)/venv/bin

DEMO_RUNS = $(BUILD)/demo-runs
DEMO_PACKAGES := $(BUILD_PACKAGES) python3 python3-venv python3-dev
TEST_PACKAGES := $(DEMO_PACKAGES) check pkg-config g++ strace iproute2 libfaketime $(if $(shell command -v node),,nodejs)
LONG_TEST_PACKAGES := openmpi-bin
TEST_ENVIRONMENTS := venv venv-3.12 perfetto json-schema
LONG_TEST_ENVIRONMENTS := old-torch-3.10 torch-2.8
# What the tests need built, besides the product.
TEST_PROGRAMS :=
LONG_TEST_PROGRAMS :=
# What clang-tidy needs to find the headers of the tests.
LINT_FLAGS :=

include $(wildcard tests/*/*.mk tests/e2e/*/*.mk tests/support/*/*.mk)

.PHONY: demo test-setup test-programs long-test-programs test test-long lint format

demo:
	@tests/setup/system-packages $(DEMO_PACKAGES)
	@tests/setup/environment venv
	@$(MAKE) -s -j$(JOBS) all
	OMP_NUM_THREADS=1 $(BUILD)/prof run --dir $(DEMO_RUNS) -- \
		$(VENV)/torchrun --nproc-per-node 2 --master-addr 127.0.0.1 --master-port $$((20000 + $$$$ % 10000)) \
		tests/workloads/fsdp.py --steps 120 --fault slow-loader --fault-step 60

test-programs: all $(TEST_PROGRAMS)

long-test-programs: $(LONG_TEST_PROGRAMS)

test-setup:
	@tests/setup/system-packages $(TEST_PACKAGES)
	@$(MAKE) -s -j$$(($(JOBS) + 1)) test-environments all
	@$(MAKE) -s -j$(JOBS) test-programs

# This mostly waits for downloads, so it is made beside whatever needs none of it.
.PHONY: test-environments
test-environments:
	@tests/setup/environment $(TEST_ENVIRONMENTS)

test: test-setup
	$(VENV)/python tests/run.py "not long"

test-long: test-setup
	@tests/setup/system-packages $(LONG_TEST_PACKAGES)
	@tests/setup/environment $(LONG_TEST_ENVIRONMENTS)
	@$(MAKE) -s -j$(JOBS) long-test-programs
	$(VENV)/python tests/run.py "long"

C_FILES = $(shell find proto preload collector tools tests -name '*.[ch]' -o -name '*.cpp')

format:
	clang-format -i $(C_FILES)
	$(VENV)/ruff format -q .

.PHONY: layers
layers: all
	python3 tests/lint/layers.py $(BUILD)/obj

TIDIED = $(patsubst %,$(BUILD)/tidy/%.ok,$(call sources,proto preload collector tools tests))

.PHONY: tidy-product
tidy-product: $(filter-out $(BUILD)/tidy/tests/%,$(TIDIED))

lint:
	@tests/setup/system-packages $(TEST_PACKAGES) clang-format clang-tidy
	clang-format --dry-run --Werror $(C_FILES)
	@$(MAKE) -s -k -j$$(($(JOBS) + 1)) test-environments all tidy-product
	@$(MAKE) -s layers
	$(VENV)/ruff check -q . && $(VENV)/ruff format -q --check .
	PYTHONPATH=$(CACHE)/hatchling $(VENV)/mypy --cache-dir $(BUILD)/mypy
	@tests/setup/environment biome
	tests/lint/javascript $(CACHE)/biome/bin/biome $(BUILD)/javascript
	@$(MAKE) -s -k -j$(JOBS) test-programs $(TIDIED)

# Only the tests' files need headers from the environments.
$(BUILD)/tidy/tests/%: TIDY_FLAGS = $(LINT_FLAGS)
# The analyser follows a function's paths until it has used up its nodes, which is most of the linters' time. Each
# assertion forks those paths, so in a test it may give up sooner. Its own default is 225000.
ANALYSER_NODES = 25000
$(BUILD)/tidy/tests/%: ANALYSER_NODES = 15000
ANALYSER_FLAGS = -Xclang -analyzer-config -Xclang max-nodes=$(ANALYSER_NODES)

# clang-tidy cannot list the headers that it has read, so the compiler does.
$(BUILD)/tidy/%.ok: % .clang-tidy $(GENERATED)
	@mkdir -p $(@D)
	@$(CC) $(LANGUAGE) $(TIDY_FLAGS) -MM -MP -MT $@ -MF $@.d $<
	clang-tidy --quiet $< -- $(LANGUAGE) $(TIDY_FLAGS) $(ANALYSER_FLAGS) 2>$@.log || { cat $@.log; exit 1; }
	@touch $@

-include $(shell find $(BUILD)/tidy -name '*.d' 2>/dev/null)
