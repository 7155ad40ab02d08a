# `make ARCH=aarch64` on another processor builds with Debian's cross compiler, into a folder of its own. The libraries
# are Debian's too, which it unpacks into the cache.
ifeq ($(origin ARCH),command line)
override ARCH := $(patsubst arm64,aarch64,$(patsubst amd64,x86_64,$(subst -,_,$(ARCH))))
IS_CROSS := $(filter-out $(shell uname -m),$(ARCH))
endif

ifeq ($(IS_CROSS),aarch64)
LIBRARY_ROOT := $(CACHE)/aarch64-libraries
BUILD ?= build/aarch64
CC := aarch64-linux-gnu-gcc --sysroot=$(LIBRARY_ROOT)
CXX := aarch64-linux-gnu-g++ --sysroot=$(LIBRARY_ROOT)
AR := aarch64-linux-gnu-ar
STRIP := aarch64-linux-gnu-strip
SET_UP_BUILD = tests/setup/system-packages gcc-aarch64-linux-gnu libc6-dev-arm64-cross protobuf-c-compiler && \
	tests/setup/foreign-packages aarch64-libraries arm64 bookworm $(filter %-dev,$(BUILD_PACKAGES))
else ifneq ($(IS_CROSS),)
$(error ARCH=$(ARCH) cannot be built here: libprof builds for this machine, and for aarch64)
endif
STRIP ?= strip
