package agent

import (
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"gompiexec/launcher/wire"
)

// A batch system may send one signal to the launcher, to the agents, to every process of the
// job, or to any mix of those. Slurm's choice depends on scancel's options and on the site's
// proctrack plugin. Each rank is to get it once.

// Signals is those that an agent's process must catch, and give to its jobs.
var Signals = []os.Signal{unix.SIGTERM, unix.SIGINT, unix.SIGHUP, unix.SIGQUIT, unix.SIGUSR1, unix.SIGUSR2, unix.SIGALRM, unix.SIGXCPU}

const (
	// guardTime is how long we wait to learn that the guard, and so every rank, got a signal too.
	guardTime = 100 * time.Millisecond
	// twinTime is how far apart one signal may reach us by its two routes.
	twinTime = 2 * time.Second
)

// route is how a signal has come.
type route int

const (
	fromLauncher route = iota
	toThisProcess
)

// arrivals is when each signal last came by each route, unless its twin has followed.
type arrivals struct {
	sync.Mutex
	last map[unix.Signal][2]time.Time
}

// isTwin records an arrival, and reports whether the signal has come by the other route.
func (a *arrivals) isTwin(s unix.Signal, by route) bool {
	times := a.last[s]
	twin := time.Since(times[1-by]) < twinTime
	times = [2]time.Time{}
	if !twin {
		times[by] = time.Now()
	}
	a.last[s] = times
	return twin
}

func endsJob(s unix.Signal) bool {
	return s == unix.SIGTERM || s == unix.SIGINT || s == unix.SIGHUP || s == unix.SIGQUIT
}

// takeOwnSignal leaves one that ends a job to the launcher, which tells all hosts.
func (a *agent) takeOwnSignal(s unix.Signal) {
	switch {
	case endsJob(s):
		a.send(&wire.Signal{Signal: s})
	case a.begun.Load():
		a.signalRanks(s, toThisProcess)
	}
}

// signalRanks does not block.
func (a *agent) signalRanks(s unix.Signal, by route) {
	if !a.job.InBatch || !slices.Contains(Signals, os.Signal(s)) {
		a.tree.Signal(s, false)
		return
	}
	go func() {
		a.arrivals.Lock()
		defer a.arrivals.Unlock()
		twin := a.arrivals.isTwin(s, by)
		time.Sleep(guardTime)
		if delivered := a.guard.Got(s); !twin {
			a.tree.Signal(s, delivered)
		}
	}()
}
