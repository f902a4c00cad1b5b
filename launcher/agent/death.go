package agent

import (
	"fmt"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"gompiexec/launcher/process"
	"gompiexec/launcher/wire"
	"gompiexec/usage"
)

// This file finds out more of a rank's death than its status tells. A wrapper script passes on
// only a number, or nothing.

// oomKills is the kernel's count of its kills, of which each explains one death.
type oomKills struct {
	sync.Mutex
	counting  *time.Timer
	isCounted bool
	explained int
	victims   map[*rank]bool
}

// countLater keeps the first look out of the launch.
func (k *oomKills) countLater() {
	k.counting = time.AfterFunc(20*time.Millisecond, func() {
		k.Lock()
		defer k.Unlock()
		k.explained, k.isCounted = process.OOMKills(), true
	})
}

func (k *oomKills) hit(r *rank) bool {
	k.Lock()
	defer k.Unlock()
	if k.isCounted && !k.victims[r] && process.OOMKills() > k.explained {
		if k.victims == nil {
			k.victims = map[*rank]bool{}
		}
		k.explained, k.victims[r] = k.explained+1, true
	}
	return k.victims[r]
}

// explainDeath takes a status of 0 for an MPI program that has ended in an unknown way. What it
// returns continues the line about the failure.
func (a *agent) explainDeath(r *rank, status syscall.WaitStatus) string {
	signal, pid := status.Signal(), r.tree.PID
	if !status.Signaled() {
		signal, pid = unix.Signal(status.ExitStatus()-wire.StatusSignal), 0
	}
	switch {
	case (signal == unix.SIGKILL || status == 0) && a.oom.hit(r):
		return lackOfMemory(a.meter.Peak(r.task))
	case status.CoreDump() || pid == 0 && (status == 0 || slices.Contains(process.Faults, signal)):
		found := make(chan string, 1)
		go func() { found <- findCore(r, pid) }()
		select {
		case text := <-found:
			return text
		case <-time.After(time.Second): // a file server may be dead
		}
	}
	return ""
}

func lackOfMemory(peak float64) string {
	limit, isHosts := process.MemoryLimit()
	text := ": the kernel killed it for lack of memory, with a limit of " + usage.HumanBytes(float64(limit))
	if isHosts {
		text = ": the kernel killed it for lack of memory, on a host with " + usage.HumanBytes(float64(limit))
	}
	if peak > 0 {
		text += "; its peak was " + usage.HumanBytes(peak)
	}
	return text
}

// findCore takes a pid only if that process is known to have dumped one.
func findCore(r *rank, pid int) string {
	const tick = 10 * time.Millisecond // by which files' times lag
	pattern := process.ReadCorePattern()
	switch handler := pattern.Handler(); {
	case handler != "" && pid == 0:
		return ""
	case handler == "systemd-coredump":
		return fmt.Sprintf(", and dumped core; see coredumpctl info %d there", pid)
	case handler != "":
		return ", and dumped core to " + handler
	}
	if path := pattern.Find(r.dir, pid, r.began.Add(-tick)); path != "" {
		return ", and dumped core in " + path
	} else if pid != 0 {
		return fmt.Sprintf(", and dumped core as %s, in the directory that it had moved to", pattern)
	}
	return ""
}
