package main

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"gompiexec/testcluster"
)

// work is one row of the benchmark.
type work struct {
	name           string
	hosts, perHost int // no hosts means this one
	program        string
	rounds         int
	peers          []launcher

	env   []string // for every launcher alike
	label bool
	input int64 // bytes of stdin
	warm  bool
	slurm bool

	recovers bool          // it is timed up to the recoveryNote
	sleeps   time.Duration // which is not counted
	setUp    func(work) (undo func())
	large    bool      // it needs largeProgram
	us       *launcher // if not ours
	hung     string    // the program of a job to look at
	pids     []string  // of its ranks
}

// launcher gives the command line, up to the program, that does a work.
type launcher struct {
	name string
	args func(work) []string
}

func (w work) ranks() string { return strconv.Itoa(max(1, w.hosts) * w.perHost) }

func (w work) hostList() string {
	var hosts []string
	for k := 1; k <= w.hosts; k++ {
		hosts = append(hosts, fmt.Sprintf("node%d:%d", k, w.perHost))
	}
	return strings.Join(hosts, ",")
}

func when(condition bool, args ...string) []string {
	if condition {
		return args
	}
	return nil
}

func likeHydra(name, path string) launcher {
	return launcher{name, func(w work) []string {
		args := append([]string{path, "-n", w.ranks()}, when(w.hosts > 0 && !w.slurm, "-hosts", w.hostList())...)
		return append(append(args, when(w.label, "-l")...), when(w.warm && path == "gompiexec", "--keep-warm", "1m")...)
	}}
}

func openMPI(name, path string) launcher {
	return launcher{name, func(w work) []string {
		args := append([]string{path, "-n", w.ranks(), "--oversubscribe", "--bind-to", "none"}, when(w.hosts > 0, "--host", w.hostList())...)
		for _, variable := range w.env {
			args = append(args, "-x", variable)
		}
		return append(args, when(w.label, "--tag-output")...)
	}}
}

var (
	ours     = likeHydra("gompiexec", "gompiexec")
	hydra4   = likeHydra("Hydra 4", "mpiexec.hydra")
	hydra5   = likeHydra("Hydra 5", testcluster.Prefix("mpich5")+"/bin/mpiexec")
	openMPI4 = openMPI("Open MPI 4", "mpiexec.openmpi")
	openMPI5 = openMPI("Open MPI 5", testcluster.Prefix("openmpi5")+"/bin/mpiexec")
	srun     = launcher{"srun", func(w work) []string { return []string{"srun", "-n", w.ranks()} }}
)

func works() []work {
	hydras := []launcher{hydra4, hydra5}
	all := []launcher{hydra4, hydra5, openMPI4} // Open MPI 5 hangs on short remote jobs
	const bulk = 256 << 20
	list := []work{
		{name: "start: 1 local rank", perHost: 1, program: "/bin/true", rounds: 101, peers: append(all, openMPI5)},
		{name: "start: 256 local ranks", perHost: 256, program: "/bin/true", rounds: 31, peers: hydras},
		{name: "start: 1 host x 4", hosts: 1, perHost: 4, program: "/bin/true", rounds: 21, peers: all},
		{name: "start: 16 hosts x 4", hosts: 16, perHost: 4, program: "/bin/true", rounds: 11, peers: all},
		{name: "start: 64 hosts x 4", hosts: 64, perHost: 4, program: "/bin/true", rounds: 11, peers: hydras},
		{name: "far: 16 hosts x 4, 20 ms away", hosts: 16, perHost: 4, program: "/bin/true", rounds: 11, peers: hydras, setUp: delayNetwork},
		{name: "far: 1 host x 4, 20 ms away", hosts: 1, perHost: 4, program: "/bin/true", rounds: 7, peers: hydras, setUp: delayNetwork},
		{name: "slurm: 16 hosts x 4", hosts: 16, perHost: 4, program: "/bin/true", rounds: 11, peers: append(hydras, srun), slurm: true},
		{name: "pmi: 16 hosts x 32, put, fence, 64 gets", hosts: 16, perHost: 32, program: "bin/work exchange", rounds: 11, peers: hydras},
		{name: "lines: 1,000,000 labelled, local", perHost: 4, program: "bin/work lines 250000", label: true, rounds: 7, peers: all},
		{name: "lines: 1,000,000 labelled, over SSH", hosts: 1, perHost: 4, program: "bin/work lines 250000", label: true, rounds: 7, peers: all},
		{name: "bulk: 256 MiB of output over SSH", hosts: 1, perHost: 1, program: fmt.Sprint("bin/work write ", bulk), rounds: 5, peers: all},
		{name: "bulk: 256 MiB of stdin over SSH", hosts: 1, perHost: 1, program: fmt.Sprint("bin/work read ", bulk), input: bulk, rounds: 5, peers: all},
		{name: "crash: to our exit, 16 hosts x 4", hosts: 16, perHost: 4, program: "bin/work crash " + crashNote, rounds: 15, peers: hydras},
	}
	// These settings skip the libraries' slow probing for fabrics, under either launcher.
	for _, library := range []work{
		{name: "MPICH 5", program: "bin/mpich5 init", peers: []launcher{hydra5}, env: []string{"UCX_MEM_EVENTS=n"}},
		{name: "Open MPI 5", program: "bin/openmpi5 init", peers: []launcher{openMPI5}, env: []string{"UCX_MEM_EVENTS=n", "OMPI_MCA_pml=ob1", "OMPI_MCA_btl=self,sm,tcp"}},
	} {
		for _, shape := range [][2]int{{4, 1}, {0, 2}, {0, 8}, {0, 32}} {
			w := library
			w.hosts, w.perHost, w.rounds = shape[0], shape[1], 11
			if w.name = fmt.Sprintf("init: %s, %d local ranks", library.name, w.perHost); w.hosts > 0 {
				w.name = fmt.Sprintf("init: %s, %d hosts x %d", library.name, w.hosts, w.perHost)
			}
			list = append(list, w)
		}
	}
	return slices.Concat(list, firstRunWorks(), faultWorks(), warmWorks(), stackWorks())
}
