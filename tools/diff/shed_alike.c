#include "tools/diff/shed_alike.h"

#include <stdlib.h>
#include <string.h>

/* As for items, lines and folders do not count. */
static int compare_functions(const void *first, const void *second)
{
    const struct symbol *a = *(const struct symbol *const *)first, *b = *(const struct symbol *const *)second;
    int order = a->origin != b->origin ? COMPARE(a->origin, b->origin) : strcmp(a->text, b->text);
    return order ? order : strcmp(basename(a->file), basename(b->file));
}

bool shed_alike(struct names *names, const struct names *others)
{
    ARRAY(const struct symbol *) shed = {0};
    ARRAY_EACH (other, &others->symbols)
        if ((*other)->is_shed)
            *ARRAY_PUSH(&shed) = *other;
    if (!shed.count)
        return false;
    ARRAY_SORT(&shed, compare_functions);
    bool is_news = false;
    ARRAY_EACH (symbol, &names->symbols) {
        if ((*symbol)->is_shed || (*symbol)->kind != PB__NAME_KIND__NAME_PYTHON)
            continue;
        (*symbol)->is_shed = bsearch(symbol, shed.items, shed.count, sizeof *shed.items, compare_functions);
        is_news |= (*symbol)->is_shed;
    }
    ARRAY_FREE(&shed);
    return is_news;
}
