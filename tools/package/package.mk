# The wheel and the tarball. Both are made from a stage: a folder with bin/, lib/ and licenses/.
DIST ?= dist
WHEEL := $(DIST)/libprof-$(VERSION)-py3-none-manylinux_2_28_$(ARCH).whl
TARBALL := $(DIST)/libprof-$(VERSION)-linux-$(ARCH).tar.gz
UNWINDERS := libunwind.so.8 libunwind-$(ARCH).so.8
# Only for x86-64 does that environment have a libunwind for glibc 2.28. Elsewhere the system's is used.
MANYLINUX := manylinux$(addprefix -,$(filter-out x86_64,$(ARCH)))
PORTABLE_UNWINDERS := $(if $(filter x86_64,$(ARCH)),$(UNWINDERS))
DIST_ENVIRONMENTS := $(MANYLINUX) hatchling
LINKED_PACKAGES := $(filter-out libc6-dev,$(filter %-dev,$(BUILD_PACKAGES)))
LICENCES := LICENSE tools/package/NOTICE $(wildcard $(addprefix /usr/share/common-licenses/,LGPL-2.1 LGPL-3 GPL-2 GPL-3))

# The same objects are linked against a real glibc 2.28, so a call of anything newer fails the link. --sysroot alone
# would find this machine's glibc first, and say nothing.
SYSROOT := $(CACHE)/$(MANYLINUX)/$(ARCH)-conda-linux-gnu/sysroot
$(PORTABLE)/%: override LDFLAGS += --sysroot=$(SYSROOT) -B$(SYSROOT)/usr/lib64 -L$(SYSROOT)/usr/lib64 -L$(SYSROOT)/lib64 \
	$(LIBRARY_ROOT:%=-L%/usr/lib/$(ARCH)-linux-gnu)
$(addprefix $(PORTABLE)/,$(BINARIES)): | $(SYSROOT)
$(PORTABLE)/prof: $(BUILD)/obj/tools/package/arc4random.o
$(SYSROOT):
	@echo "make dist needs micromamba on the PATH, to fetch glibc 2.28 from conda-forge." >&2; exit 1

$(BUILD)/stage: UNWINDER_PATHS = $(foreach name,$(UNWINDERS),$(shell $(CC) -print-file-name=$(name)))
$(PORTABLE)/stage: UNWINDER_PATHS = $(addprefix $(CACHE)/$(MANYLINUX)/lib/,$(PORTABLE_UNWINDERS))

# What is only installed where it was built needs no licences, and other systems keep them elsewhere.
$(BUILD)/stage: IF_MISSING := true
$(PORTABLE)/stage: IF_MISSING := exit 1

$(BUILD)/stage $(PORTABLE)/stage: %/stage: $(addprefix %/,$(BINARIES)) $(LICENCES)
	rm -rf $@ $@.new
	install -D -t $@.new/bin $*/prof $*/profd
	install -D -t $@.new/lib $*/libprof.so $(UNWINDER_PATHS)
	$(STRIP) --strip-debug $@.new/bin/* $@.new/lib/libprof.so
	install -D -m 644 -t $@.new/licenses $(LICENCES)
	@for package in $(LINKED_PACKAGES); do \
		cp $(LIBRARY_ROOT)/usr/share/doc/$$package/copyright $@.new/licenses/$${package%-dev} || $(IF_MISSING); done
	@dpkg-query $(LIBRARY_ROOT:%=--admindir=%) -W -f '$${source:Package}=$${source:Version}\n' \
		$(filter-out libunwind-dev,$(LINKED_PACKAGES)) >$@.new/licenses/versions || $(IF_MISSING)
	mv $@.new $@

$(WHEEL): $(PORTABLE)/stage pyproject.toml README.md $(wildcard tools/package/*.p* tools/package/libprof/*.py) \
		tools/scripting/prof.schema.json
	MANYLINUX_STAGE=$(abspath $<) MANYLINUX_ARCH=$(ARCH) PYTHONPATH=$(CACHE)/hatchling \
		python3 -B -m hatchling build -t wheel -d $(DIST)

$(TARBALL): $(PORTABLE)/stage
	@mkdir -p $(@D)
	tar -czf $@ --owner=0 --group=0 --sort=name -C $< --transform 's,^,libprof-$(VERSION)/,' bin lib licenses

.PHONY: dist
dist:
	@tests/setup/system-packages $(BUILD_PACKAGES) python3 python3-venv
	@tests/setup/environment $(DIST_ENVIRONMENTS)
	@$(MAKE) -s -j$(JOBS) $(WHEEL) $(TARBALL)
	@echo $(TARBALL)
