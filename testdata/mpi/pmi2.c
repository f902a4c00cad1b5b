/* A client of Slurm's libpmi2. */
#include <assert.h>
#include <slurm/pmi2.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(void) {
	int spawned, size, rank, app, length, found;
	char key[64], value[PMI2_MAX_VALLEN], mapping[PMI2_MAX_VALLEN], leader[PMI2_MAX_VALLEN], port[PMI2_MAX_VALLEN];
	assert(PMI2_Init(&spawned, &size, &rank, &app) == 0);
	sprintf(key, "key-%d", rank);
	sprintf(value, "a;b=%d", rank);
	assert(PMI2_KVS_Put(key, value) == 0);
	if (rank == 0)
		assert(PMI2_Nameserv_publish("service", NULL, "port") == 0);
	assert(PMI2_KVS_Fence() == 0);
	sprintf(key, "key-%d", (rank + 1) % size);
	assert(PMI2_KVS_Get(NULL, PMI2_ID_NULL, key, value, sizeof value, &length) == 0);
	assert(PMI2_Nameserv_lookup("service", NULL, port, sizeof port) == 0);
	assert(PMI2_Info_GetJobAttr("PMI_process_mapping", mapping, sizeof mapping, &found) == 0 && found);
	if (strcmp(getenv("MPI_LOCALRANKID"), "0") == 0)
		assert(PMI2_Info_PutNodeAttr("leader", getenv("PMI_RANK")) == 0);
	assert(PMI2_Info_GetNodeAttr("leader", leader, sizeof leader, &found, 1) == 0 && found);
	printf("rank %d of %d app %d got %s, %s, %s, leader %s\n", rank, size, app, value, port, mapping, leader);
	return PMI2_Finalize();
}
