/* Exercises an MPI library through its launcher. The first argument picks what.
 * A wrong result aborts with code 99; rank 0 prints what the test compares. */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int rank, size;

static void require(int holds, const char *what) {
	if (!holds) {
		fprintf(stderr, "rank %d: wrong %s\n", rank, what);
		MPI_Abort(MPI_COMM_WORLD, 99);
	}
}

static int attribute(int key) {
	int *value, found;
	MPI_Comm_get_attr(MPI_COMM_WORLD, key, &value, &found);
	return found ? *value : -1;
}

/* Rank 0 of comm prints every member's line, in order. */
static void gather_lines(MPI_Comm comm, const char line[256]) {
	int me, members;
	MPI_Comm_rank(comm, &me);
	MPI_Comm_size(comm, &members);
	char *all = malloc(256 * members);
	MPI_Gather(line, 256, MPI_CHAR, all, 256, MPI_CHAR, 0, comm);
	for (int i = 0; me == 0 && i < members; i++)
		puts(all + 256 * i);
	fflush(stdout);
	free(all);
}

static void basic(void) {
	int sum, left, local_size;
	char host[64], first[64], line[256];
	MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
	require(sum == size * (size - 1) / 2, "sum");
	MPI_Sendrecv(&rank, 1, MPI_INT, (rank + 1) % size, 0, &left, 1, MPI_INT, (rank + size - 1) % size, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	require(left == (rank + size - 1) % size, "neighbour");

	MPI_Comm local;
	MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &local);
	MPI_Comm_size(local, &local_size);
	gethostname(host, sizeof host);
	memcpy(first, host, sizeof host);
	MPI_Bcast(first, sizeof first, MPI_CHAR, 0, local);
	require(strcmp(first, host) == 0, "host for shared memory");
	MPI_Comm_free(&local);
	snprintf(line, sizeof line, "rank %d of %d app %d on %s with %d", rank, size, attribute(MPI_APPNUM), host, local_size);
	gather_lines(MPI_COMM_WORLD, line);
}

/* The two halves of the world find each other by name, and connect. */
static void names(int connect) {
	char port[MPI_MAX_PORT_NAME];
	int serves = rank < size / 2, remote = size - size / 2;
	MPI_Comm half, other;
	MPI_Comm_split(MPI_COMM_WORLD, serves, rank, &half);
	if (rank == 0) {
		if (connect)
			MPI_Open_port(MPI_INFO_NULL, port);
		else
			strcpy(port, "port-of-rank-0");
		MPI_Publish_name("service", MPI_INFO_NULL, port);
	}
	MPI_Barrier(MPI_COMM_WORLD);
	if (!serves) {
		MPI_Lookup_name("service", MPI_INFO_NULL, port);
		require(connect || strcmp(port, "port-of-rank-0") == 0, "port");
	}
	if (connect) {
		(serves ? MPI_Comm_accept : MPI_Comm_connect)(port, MPI_INFO_NULL, 0, half, &other);
		MPI_Comm_remote_size(other, &remote);
		MPI_Barrier(other);
		MPI_Comm_disconnect(&other);
	}
	MPI_Barrier(MPI_COMM_WORLD);
	if (rank == 0) {
		MPI_Unpublish_name("service", MPI_INFO_NULL, port);
		printf("found by %d\n", remote);
	}
	MPI_Comm_free(&half);
}

/* Parents and children report together. */
static void meet(MPI_Comm inter, int is_child, const char *argument) {
	char host[64], dir[100], line[256];
	MPI_Comm all;
	gethostname(host, sizeof host);
	require(getcwd(dir, sizeof dir) != NULL, "directory");
	MPI_Intercomm_merge(inter, is_child, &all);
	require(!is_child || attribute(MPI_UNIVERSE_SIZE) > size, "universe");
	if (is_child)
		snprintf(line, sizeof line, "child %d of %d app %d (%s) on %s in %s", rank, size, attribute(MPI_APPNUM), argument, host, dir);
	else
		snprintf(line, sizeof line, "parent %d on %s, universe %d", rank, host, attribute(MPI_UNIVERSE_SIZE));
	gather_lines(all, line);
	MPI_Comm_free(&all);
	MPI_Comm_disconnect(&inter);
}

/* Spawns two commands of this program. Further arguments are info keys and values. */
static void spawn(int argc, char **argv) {
	char *commands[] = {argv[0], argv[0]}, *first[] = {"a b", NULL}, *second[] = {"x=y", NULL}, **arguments[] = {first, second};
	int counts[] = {1, 2};
	MPI_Info info, infos[2];
	MPI_Comm children;
	MPI_Info_create(&info);
	for (int i = 2; i + 1 < argc; i += 2)
		MPI_Info_set(info, argv[i], argv[i + 1]);
	infos[0] = infos[1] = info;
	MPI_Comm_spawn_multiple(2, commands, arguments, counts, infos, 0, MPI_COMM_WORLD, &children, MPI_ERRCODES_IGNORE);
	MPI_Info_free(&info);
	meet(children, 0, "");
}

static void group(void) {
#if MPI_VERSION >= 4 || OMPI_MAJOR_VERSION >= 5
	int sum;
	MPI_Session session;
	MPI_Group world;
	MPI_Comm comm;
	MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
	MPI_Group_from_session_pset(session, "mpi://WORLD", &world);
	MPI_Comm_create_from_group(world, "check", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
	MPI_Comm_rank(comm, &rank);
	MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, comm);
	if (rank == 0)
		printf("group sum %d\n", sum);
	MPI_Comm_free(&comm);
	MPI_Group_free(&world);
	MPI_Session_finalize(&session);
#endif
}

static volatile sig_atomic_t told_to_end;
static void note_signal(int number) { told_to_end = number; }

/* Answers TERM as a long simulation does: it saves its state together, and finalizes. */
static void checkpoint(void) {
	signal(SIGTERM, note_signal);
	puts("running");
	while (!told_to_end)
		usleep(10000);
	usleep(700000);
	MPI_Barrier(MPI_COMM_WORLD);
	MPI_Finalize();
	puts("saved");
	exit(0);
}

int main(int argc, char **argv) {
	const char *what = argc > 1 ? argv[1] : "basic";
	MPI_Comm parent;
	if (strcmp(what, "group") == 0) {
		group();
		return 0;
	}
	if (strcmp(what, "print") == 0)
		puts("before MPI_Init");
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &size);
	MPI_Comm_get_parent(&parent);
	if (parent != MPI_COMM_NULL) {
		meet(parent, 1, what);
	} else if (strcmp(what, "basic") == 0) {
		basic();
	} else if (strcmp(what, "names") == 0 || strcmp(what, "connect") == 0) {
		names(what[0] == 'c');
	} else if (strcmp(what, "spawn") == 0) {
		spawn(argc, argv);
	} else if (strcmp(what, "broadcast") == 0) {
		static char data[20 << 20];
		MPI_Bcast(data, sizeof data, MPI_CHAR, 0, MPI_COMM_WORLD);
		MPI_Barrier(MPI_COMM_WORLD);
	} else if (strcmp(what, "abort") == 0) {
		if (rank == size - 1)
			MPI_Abort(MPI_COMM_WORLD, 7);
		MPI_Barrier(MPI_COMM_WORLD);
	} else if (strcmp(what, "leave") == 0) {
		if (rank == size - 1)
			_exit(0);
		MPI_Barrier(MPI_COMM_WORLD);
	} else if (strcmp(what, "print") == 0) { /* and crash, or with another argument hang */
		puts("after MPI_Init");
		printf("rank %d\n", rank);
		MPI_Barrier(MPI_COMM_WORLD);
		if (argc == 2 && rank == 0)
			raise(SIGKILL);
		for (;;)
			pause();
	} else if (strcmp(what, "checkpoint") == 0) {
		checkpoint();
	} else if (strcmp(what, "deadlock") == 0) {
		basic();
		if (rank == 1)
			MPI_Recv(NULL, 0, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
		MPI_Barrier(MPI_COMM_WORLD);
	} else if (strcmp(what, "hang") == 0) {
		basic();
		for (;;)
			pause();
	} else {
		require(strcmp(what, "init") == 0, "argument");
	}
	MPI_Finalize();
	return 0;
}
