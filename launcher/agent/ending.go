package agent

import (
	"time"

	"gompiexec/launcher/process"
	"gompiexec/launcher/tree"
	"gompiexec/launcher/wire"
	"gompiexec/pmi"
)

// This file has the agent's part in the end of a rank, and of the job.

func (a *agent) rank(p pmi.Proc) *rank {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.all[p]
}

// startedRank is for a rank that has been heard from, perhaps before its start has returned.
func (a *agent) startedRank(p pmi.Proc) *rank {
	r := a.rank(p)
	<-r.started
	return r
}

func (a *agent) sendPMI(m pmi.Message) {
	if m.Abort != nil && a.tree != nil {
		a.tree.Failed(&a.rank(m.Abort.Proc).tree, tree.Aborted)
	}
	a.send(&wire.PMI{Message: m})
}

// AwaitExit passes over a rank's first process, whose exit says more.
func (a *agent) AwaitExit(p pmi.Proc, pid int, cancel <-chan struct{}) bool {
	return pid != a.startedRank(p).tree.PID && process.AwaitExit(pid, cancel)
}

// Disconnected fails a rank that may run on.
func (a *agent) Disconnected(p pmi.Proc) {
	if !a.killed.Load() {
		a.tree.Failed(&a.rank(p).tree, tree.Disconnected)
	}
	a.send(&wire.Disconnected{Proc: p})
}

// Refused ends a rank whose next program would hang.
func (a *agent) Refused(p pmi.Proc) { a.tree.KillRank(&a.startedRank(p).tree) }

// sendLastWords waits for the error text of a rank that has failed, which may pass
// through filters.
func (a *agent) sendLastWords(r *rank) {
	const moment = 250 * time.Millisecond
	<-r.started
	select {
	case <-r.ended:
	case <-time.After(moment):
	}
	for a.tree.HasFilters(&r.tree) {
		time.Sleep(moment / 5)
	}
	a.collector.AwaitErrors(r.proc, moment)
	a.exits.Flush()
	a.send(&wire.LastWords{Proc: r.proc})
}

// urge does what is not to wait for finish.
func (a *agent) urge(urgency wire.Urgency) {
	if urgency >= wire.KillRunning {
		a.killed.Store(true)
		a.exits.Hold()
	}
	switch {
	case a.tree == nil:
	case urgency == wire.Hurry:
		a.tree.Hurry()
	case urgency >= wire.KillRunning:
		a.tree.Kill(urgency == wire.KillAll)
	}
}

func (a *agent) finish() {
	if a.tree == nil {
		return
	}
	a.starting.Wait()
	a.awaitRanks(20 * time.Millisecond) // those that we reap ourselves need no look
	a.tree.Finish()
	a.awaitRanks(time.Second)
	if a.meter.Stop(); a.job.FinalUsage {
		a.send(&wire.Usage{ID: wire.FinalQuery, Report: a.meter.Report(a.name, true)})
	}
	if a.pmix != nil {
		a.pmix.Close()
	}
	a.guard.Dismiss(a.Warm)
	a.feeder.Stop()
	a.collector.Finish()
}

func (a *agent) awaitRanks(limit time.Duration) {
	a.mu.Lock()
	live := len(a.live)
	a.mu.Unlock()
	if live == 0 {
		return
	}
	ended := make(chan struct{})
	go func() {
		a.running.Wait()
		close(ended)
	}()
	select {
	case <-ended:
	case <-time.After(limit):
	}
}
