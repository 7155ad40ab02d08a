/* A free-threaded Python turns its GIL on for good when it imports an extension that needs one, as Triton does. */
#pragma once

/* Tells the report whether there is a GIL now. For whenever new code is met, as it is after any import. In a section.
 */
void gil_state_learn(void);
