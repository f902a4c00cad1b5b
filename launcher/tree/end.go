package tree

import (
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"gompiexec/launcher/process"
	"gompiexec/launcher/wire"
)

// ending is the state of the watcher, which looks again and again from the first
// signal, or from Finish, until nothing is left.
type ending struct {
	finishing, killed, over bool
	graceEnd                time.Time
	dying                   map[id]time.Time // since when
	stoppedAt               time.Time        // of the first of those that are not yet killed
	lastLook                time.Time
	nextReport              time.Time

	woken chan struct{}
	ended chan struct{} // nil until the watcher runs
}

const (
	// deathPatience is how long we wait for the kernel to end a killed process, which
	// may be stuck on a dead file server.
	deathPatience = 10 * time.Second
	// stopLimit is how long a stopped process waits for others before it is killed.
	stopLimit   = 2 * time.Second
	reportEvery = time.Second
)

// Kill kills the ranks that still run, and gives their filters a moment. Ranks that
// have ended or failed keep the time that Finish allows, unless it is to kill all.
func (t *Tree) Kill(all bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.killed = true
	members := t.look()
	byRank := groupByRank(members)
	anyEnded := false
	for _, r := range t.ranks {
		anyEnded = anyEnded || r.exited
	}
	var victims []*member
	doom := func(r *Rank) {
		// In the grace after a signal, it is the first process that has gone early.
		if all && r.exited && !r.remains.doomed {
			t.report(wire.CutShort, r, those(byRank[r], func(m *member) bool { return m.plain() && (t.passed != nil || r.atWork(m)) }))
		}
		r.remains.doom(byRank[r], time.Now(), func(m *member) bool { return !all && (m.waiting() || r.failure == Aborted) })
		victims = append(victims, those(byRank[r], (*member).plain)...)
	}
	for _, r := range t.ranks {
		if all || !r.exited && r.failure != Disconnected && !r.remains.doomed {
			doom(r)
		}
	}
	if all || !anyEnded {
		doom(t.strays)
	}
	t.end(members, victims, unix.SIGKILL)
	t.release(func(*Rank) bool { return true })
}

func (r *Rank) atWork(m *member) bool {
	return m.busy || r.remains.children.working(quietTime)
}

// KillRanks kills some ranks, and leaves their filters for the end of the job.
func (t *Tree) KillRanks(ranks ...*Rank) {
	t.mu.Lock()
	defer t.mu.Unlock()
	members, doomed := t.look(), map[*Rank]bool{}
	for _, r := range ranks {
		r.remains.doom(nil, time.Now(), nil)
		doomed[r] = true
	}
	t.end(members, those(members, func(m *member) bool { return doomed[m.owner] && m.plain() }), unix.SIGKILL)
}

// Hurry ends the grace of what ranks have left, and gives their filters only a moment.
func (t *Tree) Hurry() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.graceEnd = time.Now()
	for r, members := range groupByRank(t.look()) {
		r.remains.doubt(those(members, func(m *member) bool { return m.draining }))
	}
}

// Finish returns once the job has no process left but its services.
func (t *Tree) Finish() {
	t.mu.Lock()
	t.finishing = true
	if t.graceEnd.IsZero() {
		t.graceEnd = time.Now().Add(t.Grace)
	}
	if t.ended == nil && len(t.list()) == 0 {
		t.mu.Unlock()
		return
	}
	t.wake()
	t.mu.Unlock()
	<-t.ended
}

// Sweep ends the processes of a job whose agent has died.
func Sweep(mark process.Mark) {
	t := New(Config{Mark: mark, Stalled: func() bool { return false }, Report: func(*wire.Remains) {}})
	t.listedAt, t.streams = process.Moment{}, nil
	t.Kill(true)
	// The guard may have stopped them all, to make room for us.
	members := t.look()
	t.send(members, members, unix.SIGCONT)
	t.Finish()
}

// wake starts the watcher, or has it look now.
func (t *Tree) wake() {
	if t.ended == nil {
		t.ended, t.dying = make(chan struct{}), map[id]time.Time{}
		go t.watch()
	}
	select {
	case t.woken <- struct{}{}:
	default:
	}
}

// watch looks often just after something has happened, and never takes much of a CPU.
func (t *Tree) watch() {
	const shortest, usual, longest = 200 * time.Microsecond, 25 * time.Millisecond, 100 * time.Millisecond
	defer close(t.ended)
	for pause := shortest; ; pause = min(2*pause, usual) {
		t.mu.Lock()
		began := time.Now()
		acted, over := t.step()
		again := t.finishing || t.inGrace() && (t.passed.pending() || len(t.awaited) > 0)
		t.mu.Unlock()
		if over {
			return
		}
		var timer <-chan time.Time
		if cost := time.Since(began); acted {
			pause = shortest
			timer = time.After(pause)
		} else if again {
			timer = time.After(max(pause, min(5*cost, longest)))
		}
		select {
		case <-timer:
		case <-t.woken:
			pause = shortest
		}
	}
}

// step takes one look, and acts on it.
func (t *Tree) step() (acted, over bool) {
	earlier := t.listed
	members := t.look()
	now := clock{Time: time.Now(), stalled: t.Stalled(), grace: t.Grace}
	if !t.lastLook.IsZero() {
		now.elapsed = min(now.Sub(t.lastLook), quietTime) // we may have been stopped
	}
	t.lastLook, now.overdue = now.Time, !now.Before(t.graceEnd)

	left := those(members, func(m *member) bool {
		since, isDying := t.dying[m.id]
		return !m.service && (!isDying || now.Sub(since) < deathPatience)
	})
	living := groupByRank(those(left, func(m *member) bool { return t.dying[m.id].IsZero() }))
	switch {
	case t.inGrace():
		acted = t.passOn(members, living, now)
	case t.finishing:
		acted = t.settle(members, living, now)
	}
	if !t.finishing {
		return acted, false
	}
	if left == nil && !t.missedAny(members, earlier) {
		for r, services := range groupByRank(those(members, func(m *member) bool { return m.service && m.parent == nil })) {
			t.report(wire.Spared, r, services)
		}
		t.release(func(*Rank) bool { return true })
		t.over = true
		return acted, true
	}
	if acted || t.nextReport.IsZero() {
		t.nextReport = now.Add(reportEvery)
	}
	if now.After(t.nextReport) {
		for r, members := range living {
			t.report(wire.Awaited, r, members)
		}
		t.nextReport = now.Add(reportEvery)
	}
	return acted, false
}

// missedAny reports whether a new process ended before the last look came to it. It may
// have left a child.
func (t *Tree) missedAny(members []*member, earlier []int) bool {
	known := map[int]bool{}
	for _, m := range members {
		known[m.pid] = true
	}
	return slices.ContainsFunc(t.listed, func(pid int) bool {
		_, isOld := slices.BinarySearch(earlier, pid)
		return !known[pid] && !isOld
	})
}

// passOn is a step in the grace after a signal.
func (t *Tree) passOn(members []*member, living map[*Rank][]*member, now clock) (acted bool) {
	for r := range t.passed.owed {
		if living[r] == nil {
			delete(t.passed.owed, r)
		}
	}
	for r, own := range living {
		signal, term := t.passed.due(r, own, now)
		t.end(members, signal, t.passed.signal)
		t.end(members, term, unix.SIGTERM)
		acted = acted || signal != nil
	}
	t.release(func(r *Rank) bool { return living[r] == nil })
	return acted
}

// release lets Exited return, for the ranks that pass a test.
func (t *Tree) release(test func(*Rank) bool) {
	for r := range t.awaited {
		if test(r) {
			delete(t.awaited, r)
			close(r.gone)
		}
	}
}

// settle is a step at the end of the job.
func (t *Tree) settle(members []*member, living map[*Rank][]*member, now clock) (acted bool) {
	var term, kill []*member
	for r, own := range living {
		v := r.remains.judge(own, now)
		t.report(wire.CutShort, r, v.cutShort)
		t.report(wire.EndedIdle, r, those(v.term, func(*member) bool { return v.cutShort == nil }))
		term, kill = append(term, v.term...), append(kill, v.kill...)
	}
	t.end(members, term, unix.SIGTERM)
	return t.killInTwoSteps(members, kill, now.Time) || term != nil
}

// killInTwoSteps stops its victims, and kills them at a later look that finds no new ones.
// Processes that fork as fast as their limit lets them would otherwise replace each that dies.
func (t *Tree) killInTwoSteps(members, victims []*member, now time.Time) (acted bool) {
	for _, m := range victims {
		t.dying[m.id] = now
	}
	if victims != nil && t.stoppedAt.IsZero() {
		t.stoppedAt = now
	}
	t.send(members, victims, unix.SIGSTOP)
	if t.stoppedAt.IsZero() || victims != nil && now.Sub(t.stoppedAt) < stopLimit {
		return victims != nil
	}
	t.stoppedAt = time.Time{}
	t.end(members, those(members, func(m *member) bool { return !t.dying[m.id].IsZero() }), unix.SIGKILL)
	return true
}

func (t *Tree) report(fate wire.Fate, r *Rank, members []*member) {
	if len(members) == 0 {
		return
	}
	const maxNames = 4
	m := &wire.Remains{Fate: fate, Proc: r.Proc, More: max(0, len(members)-maxNames)}
	for _, named := range members[m.More:] { // children do the work, and come last
		m.Names = append(m.Names, named.String())
	}
	t.Report(m)
}

func groupByRank(members []*member) map[*Rank][]*member {
	byRank := map[*Rank][]*member{}
	for _, m := range members {
		byRank[m.owner] = append(byRank[m.owner], m)
	}
	return byRank
}
