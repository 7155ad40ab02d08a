/* The GPU's model, which tells the report its peak speed. */
#pragma once

#include <stdint.h>

/* From any thread. */
void device_name_see_kernel(uint32_t device);

/* For the flushing thread, outside any callback of CUPTI's: it calls the driver. */
void device_name_report(void);
