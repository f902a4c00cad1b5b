package agent

import (
	"time"

	"golang.org/x/sys/unix"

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

func (a *agent) sendPMI(m pmi.Message) {
	if m.Abort != nil && a.tree != nil {
		a.tree.Failed(a.rank(m.Abort.Proc).tree, tree.Aborted)
		if a.job.Backtrace {
			a.noteAbort(a.rank(m.Abort.Proc))
		}
	}
	if m.Call != nil && m.Call.Spawn != nil {
		a.hasSpawned.Store(true)
	}
	a.send(&wire.PMI{Message: m})
}

// finishIfLast spares a job that has run on this host alone the round trip for Finish, once nothing else can come.
func (w *world) finishIfLast(exit wire.Exit) {
	if exit.Clean() && int(w.cleanExits.Add(1)) == w.size && w.ID == 0 && !w.hasSpawned.Load() {
		w.beginFinish()
	}
}

// AwaitExit passes over a rank's first process, whose exit says more.
func (a *agent) AwaitExit(p pmi.Proc, pid int, cancel <-chan struct{}) bool {
	r := a.rank(p)
	if r == nil {
		return false
	}
	<-r.started // it may be heard from before its start has returned
	return pid != r.tree.PID && process.AwaitExit(pid, cancel)
}

// Disconnected fails a rank that may run on.
func (a *agent) Disconnected(p pmi.Proc) {
	if !a.killed.Load() {
		a.tree.Failed(a.rank(p).tree, tree.Disconnected)
	}
	a.send(&wire.Disconnected{Proc: p})
}

// Refused ends a rank whose next program would hang.
func (a *agent) Refused(p pmi.Proc) { a.tree.KillRanks(a.rank(p).tree) }

// TellOfDead passes over a program that the signal would kill.
func (a *agent) TellOfDead(pid int) {
	if process.Does(pid, process.Catches, unix.SIGUSR1) {
		_ = unix.Kill(pid, unix.SIGUSR1)
	}
}

// sendLastWords waits for the error text of a rank that has failed, which may pass
// through filters.
func (a *agent) sendLastWords(p pmi.Proc) {
	const moment = 250 * time.Millisecond
	words := &wire.LastWords{Proc: p}
	if r := a.rank(p); r != nil { // else its world has been retired
		select {
		case <-r.ended:
		case <-time.After(moment): // its script runs on
			words.Explanation = a.explainDeath(r, 0)
		}
	}
	for a.tree.HasFilters(p) {
		time.Sleep(moment / 5)
	}
	a.collector.AwaitErrors(p, moment)
	a.exits.Flush()
	a.send(words)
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

// abandon is for when the launcher is lost.
func (a *agent) abandon() {
	a.urge(wire.KillAll)
	if a.collector != nil {
		a.collector.Abandon()
	}
}

func (a *agent) finish() {
	if a.tree == nil {
		return
	}
	a.starting.Wait()
	a.explaining.Wait()
	a.prober.Close()
	a.awaitRanks(20 * time.Millisecond) // those that we reap ourselves need no look
	a.tree.Finish()
	a.awaitRanks(time.Second)
	if a.job.Backtrace {
		a.awaitLastStacks()
		a.stopWatching()
	}
	a.meter.Stop()
	a.oom.counting.Stop()
	if a.job.FinalUsage {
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
	end := time.Now().Add(limit)
	for _, r := range a.liveRanks() {
		select {
		case <-r.ended:
		case <-time.After(time.Until(end)):
			return
		}
	}
}
