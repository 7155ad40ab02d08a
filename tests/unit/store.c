/* Segments under a budget, and summaries read back. */
#include <sys/stat.h>

#include "collector/store/log.h"
#include "collector/store/run.h"
#include "collector/store/split.h"
#include "proto/fields.h"
#include "tests/unit/unit.h"

static void write_noise(struct log *log, struct random *random, size_t most)
{
    uint8_t noise[most];
    for (size_t i = 0; i < most; i++)
        noise[i] = (uint8_t)random_below(random, 256);
    Pb__Batch batch = PB__BATCH__INIT;
    PB_SET(&batch, texts, pb_bytes(noise, random_below(random, most)));
    Pb__Record record = PB__RECORD__INIT;
    record.batch = &batch;
    EXPECT(frame_add(&log->frame, &record) && log_flush(log) == 0);
}

static uint64_t bytes_on_disk(const char *folder)
{
    uint64_t bytes = 0;
    path_list files = folder_list(folder, "");
    struct stat status;
    ARRAY_EACH (file, &files)
        bytes += stat(*file, &status) == 0 ? (uint64_t)status.st_size : 0;
    path_list_free(&files);
    return bytes;
}

START_TEST(the_budget_holds_and_the_first_trouble_outlasts_all_else)
{
    struct random random = random_from(_i);
    struct log log;
    log_init(&log, test_path(""), DETAIL_PREFIX, 100000);
    uint32_t first_trouble = 0;
    for (int i = 0; i < 400; i++) {
        write_noise(&log, &random, 4000);
        if (i > 50 && !random_below(&random, 10)) {
            log_keep_present(&log);
            first_trouble = first_trouble ? first_trouble : log.segment_count;
        }
        EXPECT(bytes_on_disk(log.part) == log_bytes(&log) && log_bytes(&log) <= log.budget_bytes);
    }
    ck_assert_uint_gt(log_bytes(&log), log.budget_bytes / 2);
    ck_assert_uint_eq(log.segments.items[0].number, first_trouble);
    ck_assert_uint_eq(log.segments.items[log.segments.count - 1].number, log.segment_count);
    log_free(&log);
}

static struct run run;
static struct part part;
static int piece_count, piece_to_lose;

static void read_piece(void *unused, const Pb__Record *piece)
{
    (void)unused;
    ck_assert_uint_lt(pb__record__get_packed_size(piece), LIMIT_MESSAGE_BYTES / 2);
    if (++piece_count != piece_to_lose)
        run_take_record(&run, &part, piece);
}

/* The second time, one of the pieces is lost. */
START_TEST(a_window_with_more_names_than_a_frame_holds_is_read_back)
{
    enum {
        NAMES = 2 * LIMIT_MESSAGE_BYTES / LIMIT_NAME_BYTES
    };
    static char text[LIMIT_NAME_BYTES];
    static Pb__Name names[NAMES], *list[NAMES];
    static uint64_t calls[NAMES];
    memset(text, 'n', sizeof text);
    for (uint32_t i = 0; i < NAMES; i++) {
        pb__name__init(list[i] = &names[i]);
        PB_SET(&names[i], text, pb_bytes(text, sizeof text));
        PB_SET(&names[i], line, i);
        calls[i] = i;
    }
    Pb__Window window = PB__WINDOW__INIT;
    window.names = list;
    window.calls = window.total_ns = window.self_ns = window.gpu_ns = calls;
    window.n_names = window.n_calls = window.n_total_ns = window.n_self_ns = window.n_gpu_ns = NAMES;
    window.node_parent = window.node_line = window.node_phase = (uint32_t[]){0, 1};
    window.node_name = (uint32_t[]){3, NAMES - 1};
    window.node_calls = window.node_self_ns = window.node_gpu_idle_ns = calls;
    window.n_node_parent = window.n_node_line = window.n_node_phase = window.n_node_name = 2;
    window.n_node_calls = window.n_node_self_ns = window.n_node_gpu_idle_ns = 2;
    Pb__Record record = PB__RECORD__INIT;
    record.window = &window;
    piece_to_lose = 2 * _i;
    PB_SET(&record, process_id, 1);
    record_split(&record, read_piece, NULL);

    const struct process *process = run_find_process(&run, 1);
    ck_assert_uint_eq(process->windows.count, 1);
    const struct window *read = process->windows.items;
    for (size_t i = 0; i < read->total_count; i++)
        EXPECT(read->totals[i].calls == read->totals[i].symbol->line);
    if (piece_to_lose) {
        ck_assert(read->total_count > NAMES / 2 && read->total_count < NAMES && !read->node_count);
    } else {
        ck_assert(read->total_count == NAMES && read->node_count == 2);
        ck_assert(read->nodes[0].symbol->line == 3 && read->nodes[1].symbol->line == NAMES - 1);
    }
    run_free(&run);
}

START_TEST(steps_that_keep_leaping_ahead_take_bounded_memory)
{
    for (uint32_t i = 1; i < 10000; i++) {
        Pb__Step step = PB__STEP__INIT;
        PB_SET(&step, index, i * 50000);
        Pb__Record record = PB__RECORD__INIT;
        PB_SET(&record, process_id, 1);
        record.steps = (Pb__Step *[]){&step};
        record.n_steps = 1;
        run_take_record(&run, &part, &record);
        EXPECT(run_find_process(&run, 1)->steps.count * sizeof(struct step) < 64 << 20);
    }
    run_free(&run);
}

void add_store_tests(TCase *tests)
{
    tcase_add_loop_test(tests, the_budget_holds_and_the_first_trouble_outlasts_all_else, 0, 5);
    tcase_add_loop_test(tests, a_window_with_more_names_than_a_frame_holds_is_read_back, 0, 2);
    tcase_add_test(tests, steps_that_keep_leaping_ahead_take_bounded_memory);
}
