/* The buffers that CUPTI fills with activity records. Each is decoded as it comes back, so none waits in a queue. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* CUPTI calls these, on any thread, and may hold its own locks. */
void buffers_lend(uint8_t **buffer, size_t *size, size_t *max_records);
void buffers_take_back(void *context, uint32_t stream, uint8_t *buffer, size_t size, size_t used);

bool buffers_are_out(void);
bool buffers_are_over_budget(void);

/* Makes the calling thread the flushing one. */
void buffers_expect_flush(void);

/* When the oldest buffer that is out was lent, or UINT64_MAX. One that has come back on another thread counts once
 * more, since that thread's ring may reach the collector after the flushing thread's. */
uint64_t buffers_held_since(void);
void buffers_forget_returned(void);

/* For when CUPTI has no more to give: a buffer still out went to another tool's callback, and is not waited for. */
void buffers_write_off(void);
