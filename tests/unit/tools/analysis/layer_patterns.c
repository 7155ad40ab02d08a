/* Which layers are alike. */
#include "tools/analysis/layer_patterns.h"

#include <string.h>

#include "tests/unit/unit.h"
#include "tools/text/terminal.h"

/* Each layer is "path:class". Gives their patterns in the same order. */
static const char *patterns_of(const char *layers)
{
    struct layer_identity all[32], *pointers[32];
    size_t count = 0;
    char *rest = phrase("%s", layers);
    for (char *word; (word = strsep(&rest, " ")); count++) {
        const char *path = strsep(&word, ":");
        all[count] = (struct layer_identity){path, word, "Net", NULL};
        pointers[count] = &all[count];
    }
    layer_patterns_find(pointers, count);
    const char *patterns = "";
    for (size_t i = 0; i < count; i++)
        patterns = phrase("%s%s%s", patterns, i ? " " : "", all[i].pattern);
    return patterns;
}

START_TEST(a_list_of_one_class_is_a_repetition_and_the_places_in_a_mixed_one_are_not)
{
    ck_assert_str_eq(patterns_of("h.0:Block h.1:Block h.0.mlp.0:Linear h.0.mlp.1:GELU h.0.mlp.2:Linear"),
                     "h.* h.* h.*.mlp.0 h.*.mlp.1 h.*.mlp.2");
    ck_assert_str_eq(patterns_of("0:Embedding 1:Block 2:Block 3:Block 4:Linear"), "0 * * * 4");
}

START_TEST(lists_that_are_never_called_repeat_too)
{
    ck_assert_str_eq(patterns_of("h.0.0:Attention h.0.1:MLP h.1.0:Attention h.1.1:MLP"), "h.*.0 h.*.1 h.*.0 h.*.1");
}

START_TEST(numbered_names_repeat_only_when_they_are_many)
{
    ck_assert_str_eq(patterns_of("conv1:Conv conv2:Conv conv3:Conv"), "conv1 conv2 conv3");
    ck_assert_str_eq(patterns_of("b_1:B b_2:B b_3:B b_4:B b_10:B"), "b_* b_* b_* b_* b_*");
}

START_TEST(a_path_lies_within_whole_words_only)
{
    ck_assert(layer_path_is_within("h.1.mlp", "h.1") && layer_path_is_within("h.1", "h.1"));
    ck_assert(layer_path_is_within("h", "") && !layer_path_is_within("h.10", "h.1"));
}

TEST_GROUP(layer_patterns)
{
    tcase_add_test(tests, a_list_of_one_class_is_a_repetition_and_the_places_in_a_mixed_one_are_not);
    tcase_add_test(tests, lists_that_are_never_called_repeat_too);
    tcase_add_test(tests, numbered_names_repeat_only_when_they_are_many);
    tcase_add_test(tests, a_path_lies_within_whole_words_only);
}
