/* Finds torch's functions and layouts, by giving it records and tensors whose contents are known. */
#pragma once

/* For a new thread, on which none of the job's dispatch modes or profilers is in force. It needs no GIL. Returns NULL,
 * or a phrase that says what was not as expected. */
const char *torch_learn(void);
