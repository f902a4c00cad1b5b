package tree

import (
	"slices"
	"time"

	"gompiexec/launcher/process"

	"golang.org/x/sys/unix"
)

// passedSignal is a TERM, INT or HUP that is ending the job.
//
// In "./app | tee log" it would end tee first, and the program would die of SIGPIPE
// in the middle of its checkpoint. So readers are owed the signal until their input has
// ended, and they have had the time to finish.
type passedSignal struct {
	signal unix.Signal
	seen   map[int]bool // the processes that there were
	owed   map[*Rank]*debt
	// deaf is the processes that ignore an INT or a HUP, as those started with & do.
	// They get TERM once their rank's first process has ended.
	deaf map[id]bool
}

// debt is one rank's readers that have yet to get the signal.
type debt struct {
	readers map[id]bool
	// areFilters is false if they may be the program itself, as in "cat input | ./app".
	areFilters bool
	gauge      gauge
	lastFed    time.Time
}

// Signal sends a signal to every process of the job, once. If someone else has delivered
// it, only what follows from it is left to do.
func (t *Tree) Signal(signal unix.Signal, delivered bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	members := t.look()
	job := those(members, func(m *member) bool { return !m.service })
	switch signal {
	case unix.SIGTERM, unix.SIGINT, unix.SIGHUP:
		t.passed = newPassedSignal(signal, job)
		t.end(members, those(job, func(m *member) bool { return !delivered && !t.passed.owes(m) }), signal)
		t.wake()
	case unix.SIGTSTP:
		// In a session of its own, the kernel would drop it.
		session, _ := unix.Getsid(0)
		detached := func(m *member) bool { return !m.first && m.session != session }
		t.send(members, those(job, detached), unix.SIGSTOP)
		t.send(members, slices.DeleteFunc(job, detached), signal)
	case unix.SIGCONT:
		t.send(members, job, signal)
	default: // it is for the program, and would only kill its filters
		t.send(members, slices.DeleteFunc(job, func(m *member) bool { return delivered || m.fed && !process.Does(m.pid, process.Catches, signal) }), signal)
	}
}

func newPassedSignal(signal unix.Signal, members []*member) *passedSignal {
	p := &passedSignal{signal: signal, seen: map[int]bool{}, owed: map[*Rank]*debt{}, deaf: map[id]bool{}}
	for _, m := range members {
		p.seen[m.pid] = true
		if m.fed || m.reader && m.owner.exited {
			if p.owed[m.owner] == nil {
				p.owed[m.owner] = &debt{readers: map[id]bool{}, areFilters: true, lastFed: time.Now()}
			}
			d := p.owed[m.owner]
			d.readers[m.id], d.areFilters = true, d.areFilters && (m.owner.exited || !m.busy)
		} else if signal != unix.SIGTERM && !m.first && process.Does(m.pid, process.Ignores, signal) {
			p.deaf[m.id] = true
		}
	}
	return p
}

func (p *passedSignal) owes(m *member) bool {
	return p.owed[m.owner] != nil && p.owed[m.owner].readers[m.id]
}

// pending reports whether any process has yet to get its signal.
func (p *passedSignal) pending() bool { return len(p.owed) > 0 }

// due returns the processes of a rank whose turn has come: for the signal, and for TERM.
func (p *passedSignal) due(r *Rank, members []*member, now clock) (signal, term []*member) {
	d := p.owed[r]
	for _, m := range members {
		if !p.seen[m.pid] && m.parent != nil {
			if p.deaf[m.parent.id] {
				p.deaf[m.id] = true
			} else if p.owes(m.parent) {
				d.readers[m.id] = true
			}
		}
	}
	if r.exited {
		for _, m := range those(members, func(m *member) bool { return p.deaf[m.id] }) {
			delete(p.deaf, m.id)
			term = append(term, m)
		}
	}
	if d == nil {
		return nil, term
	}
	readers := those(members, p.owes)
	d.gauge.add(readers, now)
	if slices.ContainsFunc(readers, func(m *member) bool { return !m.draining }) {
		d.lastFed = now.Time
	}
	if readers != nil && (now.Sub(d.lastFed) < quietTime || d.areFilters && !d.gauge.idle(quietTime)) {
		return nil, term
	}
	delete(p.owed, r)
	for _, m := range readers {
		if p.signal != unix.SIGTERM && process.Does(m.pid, process.Ignores, p.signal) {
			p.deaf[m.id] = true
		}
	}
	return readers, term
}

// end sends a signal that is to end processes. A stopped one could not act on it.
func (t *Tree) end(members, targets []*member, signal unix.Signal) {
	for _, m := range targets {
		m.owner.signalled = m.owner.signalled || m.first
	}
	t.send(members, targets, signal)
	if signal != unix.SIGKILL {
		t.send(members, targets, unix.SIGCONT)
	}
}

// send signals a process group as one where it can, which no fork escapes.
func (t *Tree) send(members, targets []*member, signal unix.Signal) {
	if len(targets) == 0 {
		return
	}
	spared, isOurs := map[int]int{}, map[int]bool{}
	for _, m := range members {
		spared[m.group]++
		isOurs[m.pid] = true
	}
	for _, m := range targets {
		spared[m.group]--
	}
	sent := map[int]bool{}
	for _, m := range targets {
		switch whole := m.group > 1 && spared[m.group] == 0 && (isOurs[m.group] || t.ranks[m.group] != nil); {
		case !whole || m.owner.exited: // the group may hold a daemon that has shed the mark
			_ = unix.Kill(m.pid, signal)
		case !sent[m.group]:
			sent[m.group] = true
			_ = unix.Kill(-m.group, signal)
		}
	}
}
