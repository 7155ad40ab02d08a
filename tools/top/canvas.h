/* Lines of text that stay within a width and a height, whatever they are given. */
#pragma once

#include <stdbool.h>
#include <stdio.h>

/* Parameters of a terminal's "set graphics". */
#define PLAIN ""
#define BOLD "1"
#define FAINT "2"
#define RED "1;31"
#define GREEN "1;32"
#define YELLOW "1;33"

struct canvas {
    FILE *out;
    int width, height;
    bool is_screen; /* as opposed to a file: lines are drawn over old ones */
    bool has_color;
    int column, line, owed_blanks;
};

/* In terminal cells, once made safe. */
int text_width(const char *text);

/* What does not fit in the line ends in an ellipsis. */
void canvas_put(struct canvas *canvas, const char *style, const char *text);

/* In exactly that many cells, at their right edge, or at the left if `width` is negative. */
void canvas_cell(struct canvas *canvas, const char *style, int width, const char *text);

/* Goes on over further lines, up to but not into line `end_line`, and ends the last. */
void canvas_paragraph(struct canvas *canvas, const char *style, const char *text, int end_line);

void canvas_end_line(struct canvas *canvas);
