LONG_TEST_ENVIRONMENTS += python3.8
LINT_FLAGS += -isystem $(CACHE)/python3.12/include/python3.12

.PHONY: cpython-suites
cpython-suites: test-setup
	@tests/setup/cpython-suite 3.11 bookworm
	@tests/setup/cpython-suite 3.13 trixie

test-long: cpython-suites
