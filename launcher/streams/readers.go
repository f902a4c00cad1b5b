package streams

import (
	"maps"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// How long a job that has been told to end waits for a reader that takes nothing. One that
// has been seen to read gets longer: its buffer may last it a while.
const (
	stuckLimit = 3 * time.Second
	slowLimit  = time.Minute
)

// reading is what we have seen of a sink's reader.
type reading struct {
	writes  int64
	queued  int
	blocked bool // the sink had something to write at the last look
	quiet   time.Duration
	reads   bool
}

// ReaderIsStuck is for calls that are a tick apart, while the job ends. Without patience,
// a reader that is merely slow counts as stuck too.
func (c *Console) ReaderIsStuck(tick time.Duration, patient bool) (stuck bool) {
	c.mu.Lock()
	sinks := slices.Collect(maps.Values(c.files))
	c.mu.Unlock()
	for _, s := range sinks {
		r := &s.reading
		s.mu.Lock()
		blocked := s.running
		s.mu.Unlock()
		writes, queued := s.writes.Load(), 0
		if blocked {
			queued = queuedIn(s.probe)
		}
		moved := r.blocked && (writes != r.writes || queued != r.queued)
		r.quiet, r.reads = r.quiet+tick, r.reads || moved
		if !blocked || moved && patient {
			r.quiet = 0
		}
		r.writes, r.queued, r.blocked = writes, queued, blocked
		stuck = stuck || r.quiet >= slowLimit || r.quiet >= stuckLimit && (!r.reads || !patient)
	}
	return stuck
}

// queuedIn returns how much of what was written to a pipe, socket or terminal is unread.
// It shows a reader that takes a byte at a time, long before a write returns.
func queuedIn(fd int) int {
	request := uint(unix.TIOCOUTQ)
	if _, err := unix.FcntlInt(uintptr(fd), unix.F_GETPIPE_SZ, 0); err == nil {
		request = unix.TIOCINQ
	}
	n, _ := unix.IoctlGetInt(fd, request)
	return n
}
