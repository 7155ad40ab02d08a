# `make` only builds. The targets that install things first (dist, demo, test, bench) are in the files that
# it includes at the end.
VERSION := 0.2.0
PREFIX ?= /usr/local
CFLAGS ?= -O2 -g
CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/libprof
JOBS := $(shell nproc)
include tools/package/cross.mk
BUILD ?= build

# Debian's packages, each with a file that shows it to be there.
BUILD_NEEDS := gcc:$(firstword $(CC)) libc6-dev:stdio.h protobuf-c-compiler:protoc-c libprotobuf-c-dev:libprotobuf-c.a \
	libzstd-dev:libzstd.a libyajl-dev:libyajl_s.a uthash-dev:uthash.h libiberty-dev:libiberty.a \
	libunistring-dev:libunistring.a libxxhash-dev:xxhash.h libelf-dev:libelf.a zlib1g-dev:libz.a \
	libunwind-dev:libunwind.h libsqlite3-dev:libsqlite3.a libevent-dev:libevent.a librhash-dev:librhash.a
BUILD_PACKAGES := $(foreach need,$(BUILD_NEEDS),$(firstword $(subst :, ,$(need))))

BINARIES := libprof.so profd prof
# Where `make dist` links them again, for older systems.
PORTABLE := $(BUILD)/manylinux

# A plain char is unsigned on Arm, unless the compiler is told.
LANGUAGE := -std=c11 -fsigned-char -D_GNU_SOURCE -DLIBPROF_VERSION='"$(VERSION)"' -I. -isystem $(BUILD)/generated
WARNINGS := -Wall -Wextra -Werror -Wshadow -Wstrict-prototypes
COMPILE = $(CC) $(LANGUAGE) $(WARNINGS) $(CPPFLAGS) $(CFLAGS) -pthread -fPIC -fvisibility=hidden -MMD -MP

# Of the folders under any arch/, only that of the compiler's target is built.
ARCH := $(firstword $(subst -, ,$(shell $(CC) -dumpmachine 2>/dev/null)))
sources = $(sort $(shell find $(1) -name '*.c' \( ! -path '*/arch/*/*' -o -path '*/arch/$(ARCH)/*' \)))
objects = $(patsubst %.c,$(BUILD)/obj/%.o,$(call sources,$(1)))

SCHEMAS := $(wildcard proto/*.proto tools/*/*.proto)
GENERATED := $(SCHEMAS:%.proto=$(BUILD)/generated/%.pb-c.h)

# Archives, so that each binary takes in only what it uses.
PROTO_ARCHIVE := $(BUILD)/proto.a
COLLECTOR_ARCHIVE := $(BUILD)/collector.a
SERVER_ARCHIVE := $(BUILD)/server.a
TOOLS_ARCHIVE := $(BUILD)/tools.a

# Everything but glibc is linked statically: the binaries get copied into containers that we did not build.
STATIC_LIBRARIES := -Wl,-Bstatic -lprotobuf-c -lyajl_s -liberty -lunistring -lelf -lzstd -lz -lsqlite3 -levent -lrhash \
	-Wl,-Bdynamic -lm -ldl

.PHONY: all install clean
.DELETE_ON_ERROR:
.SECONDARY:

all: $(addprefix $(BUILD)/,$(BINARIES))

$(BUILD)/has-packages: Makefile
	@$(if $(IS_CROSS),$(SET_UP_BUILD))
	@tools/package/check-packages '$(CC) $(CPPFLAGS)' $(BUILD_NEEDS)
	@mkdir -p $(@D) && touch $@

$(BUILD)/generated/%.pb-c.c $(BUILD)/generated/%.pb-c.h: %.proto | $(BUILD)/has-packages
	@mkdir -p $(@D)
	protoc-c --c_out=$(BUILD)/generated $<

$(BUILD)/obj/%.pb-c.o: $(BUILD)/generated/%.pb-c.c $(GENERATED)
	@mkdir -p $(@D)
	$(COMPILE) -c $< -o $@

$(BUILD)/obj/%.o: %.c $(GENERATED)
	@mkdir -p $(@D)
	$(COMPILE) -c $< -o $@

# The compiler does not list what the assembler includes.
$(BUILD)/obj/tools/html/assets.o: $(filter-out %.c %.h,$(wildcard tools/html/*))
$(BUILD)/obj/tools/watch/assets.o: tools/watch/alerts.yml tools/watch/dashboard.json
$(BUILD)/obj/tools/scripting/texts.o: $(wildcard tools/scripting/prof.*)
$(BUILD)/obj/collector/s3/botocore_client.o: collector/s3/botocore_client.py

# The folder is there so that a file's removal counts as a change.
$(BUILD)/generated/built_in_rules.c: proto/rules/embed proto/rules $(sort $(wildcard proto/rules/*.rules))
	@mkdir -p $(@D)
	$< $(filter %.rules,$^) >$@

$(BUILD)/obj/built_in_rules.o: $(BUILD)/generated/built_in_rules.c $(GENERATED)
	@mkdir -p $(@D)
	$(COMPILE) -c $< -o $@

$(PROTO_ARCHIVE): $(call objects,proto) $(BUILD)/obj/built_in_rules.o $(SCHEMAS:%.proto=$(BUILD)/obj/%.pb-c.o)
$(COLLECTOR_ARCHIVE): $(call objects,$(filter-out collector/server,$(wildcard collector/*)))
$(SERVER_ARCHIVE): $(filter-out %/main.o,$(call objects,collector/server))
$(TOOLS_ARCHIVE): $(filter-out %/main.o,$(call objects,tools))
$(BUILD)/%.a:
	rm -f $@ && $(AR) qcs $@ $^

# nodelete: CPython, CUPTI and NVTX keep pointers into the library for good.
$(BUILD)/libprof.so $(PORTABLE)/libprof.so: $(call objects,preload) $(PROTO_ARCHIVE) preload/exports.map
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(LDFLAGS) -shared -pthread -o $@ $(filter-out %.map,$^) -l:libprotobuf-c.a -ldl \
		-Wl,-soname,libprof.so,--version-script=preload/exports.map,--exclude-libs,ALL \
		-Wl,-z,nodelete,-z,text,-z,defs,-z,now

$(BUILD)/profd $(PORTABLE)/profd: $(BUILD)/obj/collector/server/main.o $(SERVER_ARCHIVE) $(COLLECTOR_ARCHIVE) $(PROTO_ARCHIVE)
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(LDFLAGS) -pthread -o $@ $^ $(STATIC_LIBRARIES)

$(BUILD)/prof $(PORTABLE)/prof: $(BUILD)/obj/tools/main.o $(TOOLS_ARCHIVE) $(COLLECTOR_ARCHIVE) $(PROTO_ARCHIVE)
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(LDFLAGS) -pthread -o $@ $^ $(STATIC_LIBRARIES)

install: all
	install -D -m 755 -t "$(DESTDIR)$(PREFIX)/lib" $(BUILD)/libprof.so
	install -D -m 755 -t "$(DESTDIR)$(PREFIX)/bin" $(BUILD)/profd $(BUILD)/prof
ifeq ($(DESTDIR),)
	@[ "$$(id -u)" != 0 ] || ldconfig
	@[ -z "$$(LIBPROF=off LD_PRELOAD=libprof.so env true 2>&1)" ] || \
		echo "The loader does not search $(PREFIX)/lib: add it to LD_LIBRARY_PATH, or use prof run."
endif

clean:
	rm -rf $(BUILD) $(WHEEL) $(TARBALL)

include tools/package/package.mk tests/tests.mk
-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)
