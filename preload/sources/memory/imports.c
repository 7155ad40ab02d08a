#include "preload/sources/memory/imports.h"

#include <dlfcn.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "preload/guest/fork_guard.h"

struct search {
    const char *file;
    struct dl_phdr_info *found;
};

static int visit_object(struct dl_phdr_info *object, size_t size, void *argument)
{
    (void)size;
    const struct search *search = argument;
    if (!object->dlpi_name || strcmp(basename(object->dlpi_name), search->file) != 0)
        return 0;
    *search->found = (struct dl_phdr_info){.dlpi_addr = object->dlpi_addr,
                                           .dlpi_name = object->dlpi_name,
                                           .dlpi_phdr = object->dlpi_phdr,
                                           .dlpi_phnum = object->dlpi_phnum};
    return 1;
}

bool library_find(struct library *library, const char *file)
{
    fork_guard_hold();
    bool is_loaded = dl_iterate_phdr(visit_object, &(struct search){file, &library->object});
    library->handle = is_loaded ? dlopen(library->object.dlpi_name, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    fork_guard_release();
    return library->handle;
}

static const ElfW(Phdr) * segment_of(const struct library *library, ElfW(Word) type)
{
    for (int i = 0; i < library->object.dlpi_phnum; i++)
        if (library->object.dlpi_phdr[i].p_type == type)
            return &library->object.dlpi_phdr[i];
    return NULL;
}

static uintptr_t dynamic_number(const struct library *library, ElfW(Sxword) tag)
{
    const ElfW(Phdr) *segment = segment_of(library, PT_DYNAMIC);
    const ElfW(Dyn) *entry = segment ? (const void *)(library->object.dlpi_addr + segment->p_vaddr) : NULL;
    for (; entry && entry->d_tag != DT_NULL; entry++)
        if (entry->d_tag == tag)
            return entry->d_un.d_val;
    return 0;
}

/* The loader has added the library's address to most of these, and to none in a segment that it cannot write. */
static const void *dynamic_address(const struct library *library, ElfW(Sxword) tag)
{
    uintptr_t value = dynamic_number(library, tag), base = library->object.dlpi_addr;
    return value ? (const void *)(value < base ? base + value : value) : NULL;
}

static uintptr_t page_of(uintptr_t address)
{
    return address & ~((uintptr_t)getpagesize() - 1);
}

static bool is_read_only(const struct library *library, uintptr_t address)
{
    const ElfW(Phdr) *segment = segment_of(library, PT_GNU_RELRO);
    uintptr_t start = segment ? library->object.dlpi_addr + segment->p_vaddr : 0;
    return segment && address >= page_of(start) && address < page_of(start + segment->p_memsz);
}

static struct import find_among(const struct library *library, const char *symbol, const ElfW(Rela) * relocations,
                                size_t first, size_t end)
{
    const ElfW(Sym) *symbols = dynamic_address(library, DT_SYMTAB);
    const char *names = dynamic_address(library, DT_STRTAB);
    for (size_t i = first; relocations && symbols && names && i < end; i++) {
        uintptr_t address = library->object.dlpi_addr + relocations[i].r_offset;
        if (strcmp(names + symbols[ELF64_R_SYM(relocations[i].r_info)].st_name, symbol) == 0 &&
            !relocations[i].r_addend)
            return (struct import){(void **)address, is_read_only(library, address)};
    }
    return (struct import){0};
}

struct import import_find(const struct library *library, const char *symbol)
{
    struct import import = find_among(library, symbol, dynamic_address(library, DT_JMPREL), 0,
                                      dynamic_number(library, DT_PLTRELSZ) / sizeof(ElfW(Rela)));
    /* A library that was built with -fno-plt has it among the others, after those that name no symbol. */
    return import.word
               ? import
               : find_among(library, symbol, dynamic_address(library, DT_RELA), dynamic_number(library, DT_RELACOUNT),
                            dynamic_number(library, DT_RELASZ) / sizeof(ElfW(Rela)));
}

bool import_redirect(struct import import, void *function)
{
    if (!import.word || __atomic_load_n(import.word, __ATOMIC_RELAXED) == function)
        return import.word;
    void *page = (void *)page_of((uintptr_t)import.word);
    if (import.is_read_only && mprotect(page, (size_t)getpagesize(), PROT_READ | PROT_WRITE) != 0)
        return false;
    __atomic_store_n(import.word, function, __ATOMIC_RELEASE);
    if (import.is_read_only)
        mprotect(page, (size_t)getpagesize(), PROT_READ);
    return true;
}
