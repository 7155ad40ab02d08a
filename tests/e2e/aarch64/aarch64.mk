# The emulated machine is made of Debian's packages and conda-forge's. Without either, its tests skip.
ifneq ($(and $(shell grep -sx ID=debian /etc/os-release),$(shell command -v micromamba)),)
LONG_TEST_PACKAGES += qemu-system-arm qemu-user-static
LONG_TEST_PROGRAMS += aarch64-test-programs
endif

.PHONY: aarch64-test-programs
aarch64-test-programs:
	@tests/setup/aarch64
	@$(MAKE) -s ARCH=aarch64 BUILD=$(BUILD)/aarch64 DIST=$(BUILD)/aarch64/dist dist
	@$(MAKE) -s ARCH=aarch64 BUILD=$(BUILD)/aarch64 \
		$(addprefix $(BUILD)/aarch64/tests/,attach/libbusy.so sources/blocked_stack)
