# The CPythons that libprof supports, oldest first and then the free-threaded.
# Each has a row in the preload, and an environment for the tests.
PYTHON_VERSIONS := $(shell cat tests/python/versions.txt tests/python/free-threaded.txt)
TEST_ENVIRONMENTS += $(PYTHON_VERSIONS:%=python%)
LONG_TEST_ENVIRONMENTS += torch-3.14t python3.14t-busy

.PHONY: python-layouts
python-layouts:
	@tests/setup/environment $(PYTHON_VERSIONS:%=python%)
	@mkdir -p $(BUILD)
	tests/python/print-layouts $(foreach version,$(PYTHON_VERSIONS),$(CACHE)/python$(version)/include/python$(version)) \
		>$(BUILD)/layouts.inc
	mv $(BUILD)/layouts.inc preload/sources/python/layouts.inc
