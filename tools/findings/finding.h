/* One finding, and what the file of a kind implements. */
#pragma once

#include "tools/analysis/figures.h"
#include "tools/analysis/profile.h"
#include "tools/analysis/shape.h"
#include "tools/findings/blame.h"
#include "tools/findings/kinds.h"
#include "tools/text/json.h"

struct finding {
    enum finding_kind kind;
    enum finding_kind cause;     /* another kind under which it is listed again, or FINDING_NONE */
    enum finding_kind repeats;   /* in that second listing, the kind of the first; else FINDING_NONE */
    void *evidence;              /* a struct that its detector defines */
    ARRAY(const char *) lines;   /* a headline, then details */
    const struct rank *rank;     /* NULL if none stands out */
    int64_t since_step;          /* -1 if unknown, or older than the recording */
    enum shape shape;            /* SHAPE_UNKNOWN for what is no cost of the steps, such as a death */
    uint32_t until_step;         /* the first step without it; 0 unless it ended */
    uint32_t period_steps;       /* 0 unless it is periodic */
    double share;                /* of the wall time; 0 if unknown. Left at 0, it is worked out from the cost */
    const char *advice;          /* one sentence, and no part of `lines`. NULL unless the evidence supports it */
    const char *function, *file; /* NULL if unknown */
    uint32_t line;
    const struct symbol *library; /* the function below that line which says more, or NULL */
    double cost_ns;               /* per step of finding_steps(); 0 if unknown */
    double weight_ns;             /* what it ranks as, if not as its cost */
    bool lasts;                   /* from since_step to the last selected step */
    bool is_shared;               /* other ranks have it too, so its own is dropped once it has been explained */
    bool ends_job;                /* a hang or a death comes before any cost */
    bool is_aside;                /* worth knowing, but no fault of the job's */
};

typedef ARRAY(struct finding) findings;

/* Its functions are called in this order. None sees the findings of another kind, and only `describe` makes English. */
struct detector {
    /* Adds candidates to an empty list. Suppression goes by their rank, step and cost. */
    void (*detect)(const struct job *job, findings *candidates);
    /* Of those that are not suppressed, only the rank with the most costly has its own told. */
    bool tells_only_worst;
    /* Completes one that will be told, which may mean reading call trees. May be NULL. */
    void (*explain)(const struct job *job, struct finding *finding);
    /* Words it from its evidence, with finding_say(). */
    void (*describe)(const struct job *job, struct finding *finding);
    /* Writes keys that stand beside those which every finding has. May be NULL. */
    void (*write_keys)(yajl_gen json, const void *evidence);
    /* Writes the keys of `evidence`. */
    void (*write_evidence)(yajl_gen json, const void *evidence);
};

#define AS_DECLARATION(kind, name, detector_name, suppressed_by, when) extern const struct detector detector_name;
FINDING_KINDS(AS_DECLARATION)
#undef AS_DECLARATION

/* The first selected rank that has steps, or NULL. Ranks move in step, so it speaks for all. */
const struct rank *job_leading_rank(const struct job *job);

double share_of_wall_time(const struct job *job, const struct rank *rank, double ns);

struct finding *finding_add(findings *candidates, const struct rank *rank);
/* For a hang's or a death's like, in the step that the rank had reached. */
struct finding *finding_add_ending(findings *candidates, const struct rank *rank);

/* Keeps a copy of the struct. */
#define finding_set_evidence(finding, facts) finding_copy_evidence(finding, facts, sizeof *(facts))
void finding_copy_evidence(struct finding *finding, const void *evidence, size_t size);

/* Sets the shape, its steps and `lasts`, from a pattern in a series of these steps. */
void finding_set_pattern(struct finding *finding, struct pattern pattern, struct step_range steps);

/* The part of these steps that its cost is over. What happened once is spread over all of them. */
struct step_range finding_steps(const struct finding *finding, struct step_range steps);

/* Names its line and the library's function below that, and gives the advice that follows from those and the shape. */
void finding_take_blame(struct finding *finding, const struct blame *blame);
void finding_blame_site(struct finding *finding, const struct site *site);
void finding_blame_frame(struct finding *finding, const Pb__StackFrame *frame);

void finding_say(struct finding *finding, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Adds lines for the library's function below the blamed line, and for the line that waits for it, if there are any. */
void finding_say_source(struct finding *finding, const struct blame *blame);

/* " in step 7" and " since step 7". Empty if the step is unknown. */
const char *finding_in_step_text(const struct finding *finding);
const char *finding_since_text(const struct finding *finding);

/* Its shape, as in " in steps 150:250" or " every 10 steps". Empty if it is steady. */
const char *finding_when_text(const struct finding *finding);
