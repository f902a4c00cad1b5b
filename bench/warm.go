package main

import (
	"fmt"
	"log"
	"os"
	"strings"
	"time"

	"gompiexec/testcluster"
)

// Beside our warm agents, the peers are warm too: Hydra has an open SSH master for each host, and prun a running PRRTE.

const (
	sweepJobs = 400
	warmHydra = "mpiexec.hydra -launcher ssh -launcher-exec ./warm-ssh"
)

func writeFile(name, text string) {
	if err := os.WriteFile(name, []byte(text), 0o700); err != nil {
		log.Fatal(err)
	}
}

func openMasters(w work) (closeAll func()) {
	const ssh = "ssh -o ControlPath=/tmp/master-%h"
	writeFile("warm-ssh", "#!/bin/sh\nexec "+ssh+` "$@"`)
	each := func(options string) {
		shell(fmt.Sprintf("for k in $(seq %d); do %s %s node$k; done", w.hosts, ssh, options))
	}
	each("-M -N -f")
	return func() { each("-O exit") }
}

func prrte(program string) string { return testcluster.Prefix("openmpi5") + "/bin/" + program }

func startPRRTE(w work) (end func()) {
	shell(fmt.Sprintf(": >prte.log; %s --report-uri dvm --host %s >prte.log & until grep -q ready prte.log; do sleep 0.1; done", prrte("prte"), w.hostList()))
	return func() { shell(prrte("pterm") + " --dvm-uri file:dvm") }
}

// loops is how people run a sweep without us: a loop for each host, in which $k is its number.
func loops(name, launch string) launcher {
	return launcher{name, func(w work) []string {
		return []string{"sh", "-c", fmt.Sprintf("for k in $(seq %d); do for i in $(seq %d); do %s /bin/true </dev/null; done & done; wait",
			w.hosts, sweepJobs/w.hosts, launch)}
	}}
}

func warmWorks() []work {
	const masters = "Hydra 4 over SSH masters"
	hydra := launcher{masters, func(w work) []string { return append(strings.Fields(warmHydra), "-hosts", w.hostList()) }}
	prun := launcher{"prun", func(w work) []string {
		return []string{prrte("prun"), "--dvm-uri", "file:dvm", "--bind-to", "none", "--map-by", "slot:oversubscribe", "-n", w.ranks()}
	}}
	sweep := &launcher{ours.name, func(w work) []string {
		writeFile("jobs", strings.Repeat("-n 4 /bin/true\n", sweepJobs))
		return append([]string{"gompiexec", "--sweep", "jobs"}, append(when(!w.slurm, "-host", w.hostList()), when(w.warm, "--keep-warm", "1m")...)...)
	}}
	hydraLoops := []launcher{loops(masters, warmHydra+" -hosts node$k:4")}
	list := []work{
		{name: "warm: 16 hosts x 4, beside SSH masters", program: "/bin/true", rounds: 31, warm: true, peers: []launcher{hydra}, setUp: openMasters},
		// prun hangs on ranks that end at once.
		{name: "warm: 16 hosts x 4, beside PRRTE", program: "/bin/sleep 0.3", sleeps: 300 * time.Millisecond, rounds: 31, warm: true, peers: []launcher{prun}, setUp: startPRRTE},
		{name: "warm: 16 hosts x 4, under Slurm", program: "/bin/true", rounds: 21, warm: true, peers: []launcher{hydra4, hydra5, srun}, slurm: true},
		{name: "sweep: 400 jobs of 4 ranks, 16 warm hosts", rounds: 5, warm: true, us: sweep, peers: hydraLoops, setUp: openMasters},
		{name: "sweep: the same, but we log in first", rounds: 5, us: sweep, peers: hydraLoops, setUp: openMasters},
		{name: "sweep: the same, under Slurm", rounds: 1, us: sweep, peers: []launcher{loops("srun", "srun -w node$k -N 1 -n 4")}, slurm: true},
	}
	for i := range list {
		list[i].hosts, list[i].perHost = 16, 4
	}
	return list
}
