/* A client of libpmix itself, for what Open MPI seldom does: a get with no
 * fence before it, a timeout, an event and a file to clean up, which is its
 * argument. With none, it waits for a key that nobody puts. */
#include <assert.h>
#include <pmix.h>
#include <semaphore.h>
#include <stdio.h>

enum { EVENT = PMIX_EXTERNAL_ERR_BASE - 1 };
static sem_t notified;

static void on_event(size_t id, pmix_status_t status, const pmix_proc_t *source, pmix_info_t info[], size_t infos,
		pmix_info_t results[], size_t count, pmix_event_notification_cbfunc_fn_t done, void *data) {
	assert(status == EVENT && source->rank == 0);
	done(PMIX_EVENT_ACTION_COMPLETE, NULL, 0, NULL, NULL, data);
	sem_post(&notified);
}

int main(int argc, char **argv) {
	pmix_proc_t me, other;
	pmix_value_t mine = {.type = PMIX_UINT32}, *theirs;
	pmix_info_t option, *results = NULL;
	pmix_status_t code = EVENT;
	size_t count = 0;
	int second = 1;
	sem_init(&notified, 0, 0);
	assert(PMIx_Init(&me, NULL, 0) == PMIX_SUCCESS);
	assert(PMIx_Register_event_handler(&code, 1, NULL, 0, on_event, NULL, NULL) >= 0);
	PMIX_LOAD_PROCID(&other, me.nspace, 1 - me.rank);
	if (argc == 1) {
		puts(PMIx_Get(&other, "never", NULL, 0, &theirs) == PMIX_SUCCESS ? "found" : "not found");
		return PMIx_Finalize(NULL, 0);
	}
	if (me.rank == 0) { /* rank 1 commits only after the fence */
		PMIX_INFO_LOAD(&option, PMIX_TIMEOUT, &second, PMIX_INT);
		assert(PMIx_Get(&other, "early", &option, 1, &theirs) != PMIX_SUCCESS);
	}
	assert(PMIx_Fence(NULL, 0, NULL, 0) == PMIX_SUCCESS);

	mine.data.uint32 = 100 + me.rank;
	assert(PMIx_Put(PMIX_GLOBAL, "number", &mine) == PMIX_SUCCESS && PMIx_Commit() == PMIX_SUCCESS);
	assert(PMIx_Get(&other, "number", NULL, 0, &theirs) == PMIX_SUCCESS);

	PMIX_INFO_LOAD(&option, PMIX_REGISTER_CLEANUP, argv[1], PMIX_STRING);
	assert(PMIx_Job_control(NULL, 0, &option, 1, &results, &count) == PMIX_SUCCESS);
	if (me.rank == 0)
		PMIx_Notify_event(EVENT, &me, PMIX_RANGE_NAMESPACE, NULL, 0, NULL, NULL);
	else
		sem_wait(&notified);
	printf("rank %u got %u\n", me.rank, theirs->data.uint32);
	assert(PMIx_Fence(NULL, 0, NULL, 0) == PMIX_SUCCESS);
	return PMIx_Finalize(NULL, 0);
}
