# These tests emulate aarch64 on x86-64. On aarch64 itself, the others are the test.
LONG_TEST_PACKAGES += qemu-system-arm qemu-user-static
LONG_TEST_PROGRAMS += aarch64-test-programs

.PHONY: aarch64-test-programs
aarch64-test-programs:
	@tests/setup/aarch64
	@$(MAKE) -s ARCH=aarch64 BUILD=$(BUILD)/aarch64 DIST=$(BUILD)/aarch64/dist dist >/dev/null
	@$(MAKE) -s ARCH=aarch64 BUILD=$(BUILD)/aarch64 \
		$(addprefix $(BUILD)/aarch64/tests/,attach/libbusy.so sources/blocked_stack)
