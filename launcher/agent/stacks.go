package agent

import (
	"slices"
	"sync"
	"time"

	"github.com/prometheus/procfs"

	"gompiexec/launcher/process"
	"gompiexec/launcher/tracer"
	"gompiexec/launcher/wire"
	"gompiexec/pmi"
	"gompiexec/stacks"
)

// programFiles serves all jobs of this process.
var programFiles stacks.Files

func (a *agent) answer(m *wire.Query, name string) {
	report := a.meter.Report(name, m.Detail)
	if m.Stacks != nil {
		ranks := a.liveRanks()
		if m.OneMPIRank {
			ranks = slices.DeleteFunc(ranks, func(r *rank) bool { return r.client.Stage() == pmi.NotStarted })
			ranks = ranks[:min(len(ranks), 1)]
		}
		report.Stacks = a.sample(ranks, *m.Stacks)
	}
	a.send(&wire.Usage{ID: m.ID, Report: report})
}

func (a *agent) sample(ranks []*rank, options stacks.Options) (report stacks.Report) {
	const maxAtOnce = 256
	programs := a.tree.Programs()
	reports, turns := make([]stacks.Report, len(ranks)), make(chan struct{}, maxAtOnce)
	var sampling sync.WaitGroup
	for i, r := range ranks {
		if pid := programs[r.tree]; pid != 0 {
			turns <- struct{}{}
			sampling.Go(func() {
				reports[i] = programFiles.Sample(r.member(pid, pid), options, tracer.Capture)
				<-turns
			})
		}
	}
	sampling.Wait()
	for _, part := range reports {
		report.Merge(part)
	}
	return report
}

func (r *rank) member(pid, tid int) stacks.Member {
	return stacks.Member{Step: r.proc.World, Rank: r.proc.Rank, Host: r.host, PID: pid, TID: tid}
}

// The rest is for --backtrace.

const abortTitle = "aborted"

func (a *agent) lastStackOptions() stacks.Options {
	return stacks.Options{All: a.job.AllFrames, Patience: tracer.HoldLimit / 2}
}

// noteEnd passes over signals that are no fault, unless they hit the rank's first process.
func (a *agent) noteEnd(end tracer.End) {
	proc, _ := procfs.NewProc(end.TID)
	status, err := proc.NewStatus()
	if err != nil {
		return
	}
	a.tracing.RLock()
	defer a.tracing.RUnlock()
	r := a.ownerOf(status.TGID)
	if r == nil || r.traced.Load() {
		return
	}
	switch who := r.member(status.TGID, end.TID); {
	case end.Signal == 0 && r.client.Stage() == pmi.NotStarted:
	case end.Signal == 0:
		// A library may exit at once after its abort, before we can look.
		if stack, inMPI := programFiles.Last(who, end.Snapshot, a.lastStackOptions()); inMPI {
			a.sendLastStack(r, abortTitle, stack, who)
		}
	case slices.Contains(process.Faults, end.Signal) || status.TGID == r.tree.PID && !a.tree.IsEnding():
		stack, _ := programFiles.Last(who, end.Snapshot, a.lastStackOptions())
		a.sendLastStack(r, "died of "+wire.SignalName(end.Signal), stack, who)
	}
}

func (a *agent) ownerOf(pid int) *rank {
	a.registering.Lock() // a rank may crash before its start has returned
	defer a.registering.Unlock()
	if owner := a.tree.Owner(pid); owner != nil {
		return a.rank(*owner.Proc)
	}
	return nil
}

// noteAbort looks at a rank before the launcher hears of its abort, and has it killed.
func (a *agent) noteAbort(r *rank) {
	<-r.started
	within(tracer.HoldLimit, func() {
		a.tracing.RLock()
		defer a.tracing.RUnlock()
		for _, g := range a.sample([]*rank{r}, a.lastStackOptions()).Groups {
			if g.Frames != nil {
				a.sendLastStack(r, abortTitle, g.Stack, g.Members[0])
			}
		}
	})
}

func (a *agent) sendLastStack(r *rank, title string, stack stacks.Stack, who stacks.Member) {
	if !r.traced.Swap(true) {
		stack.Title = title
		a.send(&wire.LastStack{Stack: stack, Member: who})
	}
}

// awaitLastStacks gives ranks that have crashed at the same time their turn.
func (a *agent) awaitLastStacks() {
	within(tracer.HoldLimit, func() {
		a.tracing.Lock()
		defer a.tracing.Unlock()
	})
}

// within waits only so long for work that may hang, as on a dead file server.
func within(limit time.Duration, work func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		work()
	}()
	select {
	case <-done:
	case <-time.After(limit):
	}
}
