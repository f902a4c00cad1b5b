package main

import (
	"fmt"
	"log"
	"os"
	"os/exec"
	"strings"
)

// Beside our warm agents, Hydra gets an open SSH master for each host, by a wrapper for ssh.

const sweepJobs = 400

// openMasters also writes the wrapper, and the sweep's file.
func (w work) openMasters() (closeAll func()) {
	const ssh = "ssh -o ControlPath=/tmp/master-%h"
	if os.WriteFile("warm-ssh", []byte("#!/bin/sh\nexec "+ssh+` "$@"`), 0o700) != nil ||
		os.WriteFile("jobs", []byte(strings.Repeat("-n 4 /bin/true\n", sweepJobs)), 0o600) != nil {
		log.Fatal("cannot write in the stage")
	}
	each := func(options string) {
		_ = exec.Command("sh", "-c", fmt.Sprintf("for k in $(seq %d); do %s %s node$k; done", w.hosts, ssh, options)).Run()
	}
	each("-M -N -f")
	return func() { each("-O exit") }
}

func warmWorks() []work {
	const name, hydra = "Hydra 4 over SSH masters", "mpiexec.hydra -launcher ssh -launcher-exec ./warm-ssh"
	once := launcher{name, func(w work) []string { return append(strings.Fields(hydra), "-hosts", w.hostList()) }}
	loops := launcher{name, func(w work) []string {
		return []string{"sh", "-c", fmt.Sprintf("for k in $(seq %d); do for i in $(seq %d); do %s -hosts node$k:4 /bin/true </dev/null; done & done; wait",
			w.hosts, sweepJobs/w.hosts, hydra)}
	}}
	return []work{
		{name: "warm: 16 hosts x 4", hosts: 16, perHost: 4, program: "/bin/true", rounds: 21, peers: []launcher{once}, warm: true, masters: true},
		{name: "sweep: 400 jobs of 4 ranks, 16 hosts", hosts: 16, perHost: 4, rounds: 5, peers: []launcher{loops}, masters: true,
			us: &launcher{ours.name, func(w work) []string { return []string{"gompiexec", "-host", w.hostList(), "--sweep", "jobs"} }}},
	}
}
