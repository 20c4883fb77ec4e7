/* Threads that help a caller with a job, if they get there in time.
 *
 * An ordinary pool makes its caller wait until every thread has reported. On a busy machine that
 * takes a time slice of several milliseconds, which is longer than a small network runs. A crew's
 * caller waits only for the helpers that have joined in. */
#ifndef KILN_BACKEND_CREW_H
#define KILN_BACKEND_CREW_H

#include "base/status.h"

/* NULL stands for a crew of the caller alone. Jobs on one crew take turns. */
typedef struct kiln_crew kiln_crew;

/* `size` includes the caller. A crowded crew has more members than processors, and never spins. */
kiln_status kiln_crew_create(int size, bool is_crowded, kiln_crew **out_crew);
void kiln_crew_destroy(kiln_crew *crew);

/* Calls `job` as member 0, and at most once for each other member, on its thread. So any one call
 * must be able to finish all the work. A forked child has no helpers. */
typedef void kiln_crew_job(void *context, int member);
void kiln_crew_run(kiln_crew *crew, kiln_crew_job *job, void *context);

/* Calls `task` once for each index below `count`. */
typedef void kiln_crew_task(void *context, int64_t index);
void kiln_crew_share(kiln_crew *crew, kiln_crew_task *task, void *context, int64_t count);

#endif
