package main

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
)

// The rows about stacks time one look at a job that hangs. Each look gets a new job, so that nothing
// has been read before. The peers run on all ranks at once, and need no login, as the test cluster's
// hosts share their processes.

func looker(name string, args ...string) launcher {
	return launcher{name, func(work) []string { return args }}
}

func onEachRank(name, command string) launcher {
	return launcher{name, func(w work) []string {
		return append([]string{"sh", "-c", `for pid; do ` + command + ` $pid & done; wait`, "sh"}, w.pids...)
	}}
}

func stackWorks() []work {
	const gdb = "gdb -nx -batch -iex 'set debuginfod enabled off' "
	us := new(looker(ours.name, "gompiexec", "--stat", "--stacks", "--samples", "1"))
	withLines, namesOnly := onEachRank("eu-stack", "eu-stack -1 -s -i -p"), onEachRank("eu-stack", "eu-stack -1 -p")
	list := []work{
		{name: "stacks: 16 x 4 asleep", hung: "bin/mpich5 hang", peers: []launcher{withLines, onEachRank("gdb", gdb+"-ex bt -p")}},
		{name: "stacks: 16 x 4 asleep, peer without lines", hung: "bin/mpich5 hang", peers: []launcher{namesOnly}},
		{name: "stacks: 16 x 4 polling, peer without lines", hung: "bin/mpich5 deadlock", peers: []launcher{namesOnly}},
	}
	for i := range list {
		list[i].hosts, list[i].perHost, list[i].rounds, list[i].us = 16, 4, 3, us
	}
	return list
}

// hang starts the job, and returns its ranks' pids.
func (w work) hang() (pids []string, end func(), err error) {
	job := exec.Command("gompiexec", append([]string{"--timeout", "120", "-host", w.hostList()}, strings.Fields(w.hung)...)...)
	job.Env = append(os.Environ(), "UCX_MEM_EVENTS=n")
	output, _ := job.StdoutPipe()
	if err := job.Start(); err != nil {
		return nil, nil, err
	}
	end = func() {
		_ = job.Process.Signal(syscall.SIGTERM)
		_ = job.Wait()
	}
	for lines := bufio.NewScanner(output); lines.Scan(); {
		if strings.HasPrefix(lines.Text(), "rank ") {
			break
		}
	}
	table, _ := exec.Command("gompiexec", "--stat", "-nP", "-o", "pids").Output()
	pids = strings.Split(strings.TrimSpace(string(table)), ",")
	if fmt.Sprint(len(pids)) != w.ranks() {
		end()
		return nil, nil, errors.New("the job has not started")
	}
	return pids, end, nil
}
