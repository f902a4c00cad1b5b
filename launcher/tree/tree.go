// Package tree treats a rank as its whole process tree. Ranks are often wrapper
// scripts, and the kernel does not say what their processes are for, so the
// package looks in /proc (look.go, files.go) and gives each a role (roles.go):
//
//	service  a daemon that others may use, such as an ssh master; left alone
//	reader   reads a pipe that the job writes, as gzip and tee do; may finish
//	other    gets signals at once, and at the end gets time only while it works
//
// Signals go by those roles (signal.go), and so does the end of a job (end.go,
// remains.go). A job whose ranks have no children needs no look at all.
package tree

import (
	"sync"
	"syscall"
	"time"

	"gompiexec/launcher/process"
	"gompiexec/launcher/wire"
	"gompiexec/pmi"
)

// Config is what a Tree needs of its agent.
type Config struct {
	Mark  process.Mark
	Grace time.Duration // for children that are still working at the end
	// Stalled reports whether output has waited for a slow reader since the last call.
	Stalled func() bool
	Report  func(*wire.Remains) // must not block
}

// Tree is the processes of one job on this host.
type Tree struct {
	Config

	mu       sync.Mutex
	ranks    map[int]*Rank // by the pid of the first process
	streams  map[file]bool // that we gave to ranks; nil if the agent that knew is dead
	listedAt process.Moment
	listed   []int          // the pids of the last look, in order
	owners   map[id]*Rank   // as of the last look
	strays   *Rank          // owns the orphans that show no sign of their rank
	passed   *passedSignal  // the signal that is ending the job, if any
	awaited  map[*Rank]bool // by Exited
	ending
}

// Rank is one rank's part of a Tree.
type Rank struct {
	Proc *pmi.Proc
	PID  int // of its first process
	// Variables are those of its environment that tell it from other ranks.
	Variables []string

	exited    bool // its first process has
	failure   Failure
	signalled bool // we have ended its first process
	remains   remains
	gone      chan struct{}
}

// Failure is how a rank can fail while its first process runs.
type Failure int

// The failures. Each spares the rank some of what Kill does.
const (
	// Aborted has its filters run to their end.
	Aborted Failure = iota + 1
	// Disconnected has lost its MPI program. Its script may clean up, as children may.
	Disconnected
)

// New returns a Tree for processes that have yet to start.
func New(config Config) *Tree {
	return &Tree{
		Config: config, listedAt: process.Now(), ranks: map[int]*Rank{}, streams: map[file]bool{}, strays: &Rank{exited: true},
		awaited: map[*Rank]bool{}, woken: make(chan struct{}, 1),
	}
}

// Add takes a rank that has started with these standard streams.
func (t *Tree) Add(r *Rank, streams [3]int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.ranks[r.PID], r.gone = r, make(chan struct{})
	for _, fd := range streams {
		if f, isStream := streamOf(fd); isStream {
			t.streams[f] = true
		}
	}
	switch {
	case t.killed:
		r.remains.doomed = true
		_ = syscall.Kill(-r.PID, syscall.SIGKILL)
	case t.passed != nil && !t.passed.seen[r.PID]:
		_ = syscall.Kill(-r.PID, t.passed.signal)
	}
}

// Failed records why a rank is about to end the job.
func (t *Tree) Failed(r *Rank, how Failure) {
	t.mu.Lock()
	defer t.mu.Unlock()
	r.failure = how
}

// Exited records the end of a rank's first process, and reports whether that was
// our doing. During the grace after a signal, it returns only once the rest of the
// rank has ended too, or has been killed: that may still need PMI.
func (t *Tree) Exited(r *Rank) (byUs bool) {
	t.mu.Lock()
	r.exited, byUs = true, r.signalled
	waits := t.inGrace()
	if waits {
		t.awaited[r] = true
		t.wake()
	}
	t.mu.Unlock()
	if waits {
		<-r.gone
	}
	return byUs
}

// IsEnding reports whether we have begun to end the ranks.
func (t *Tree) IsEnding() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.passed != nil || t.killed
}

func (t *Tree) inGrace() bool { return t.passed != nil && !t.killed && !t.over }

// Processes returns the processes of each rank, by the pid of its first.
func (t *Tree) Processes() map[int][]int {
	t.mu.Lock()
	defer t.mu.Unlock()
	pids := map[int][]int{}
	for _, m := range t.census(t.list()) {
		pids[m.owner.PID] = append(pids[m.owner.PID], m.pid)
	}
	return pids
}

// HasFilters reports whether a rank has a filter that will write the last of its
// output without waiting for other ranks.
func (t *Tree) HasFilters(p pmi.Proc) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, m := range t.look() {
		if m.owner != t.strays && *m.owner.Proc == p && (m.draining || m.reader && t.finishing) {
			return true
		}
	}
	return false
}
