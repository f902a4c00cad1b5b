package wire

import (
	"slices"
	"sync"
	"time"

	"gompiexec/pmi"
)

// Clean reports whether the rank gave no sign of trouble.
func (e Exit) Clean() bool {
	return e.Status == 0 && (e.Stage == pmi.NotStarted || e.Stage == pmi.Finalized)
}

// ExitBatch joins the exits of many ranks into few messages. A failure, or the
// last exit, is sent at once, until Hold.
type ExitBatch struct {
	send     func(Message)
	mu       sync.Mutex
	expected int
	held     bool
	exits    []Exit
	timer    *time.Timer
}

// NewExitBatch returns a batch that expects no exits yet.
func NewExitBatch(send func(Message)) *ExitBatch { return &ExitBatch{send: send} }

// Expect adds so many ranks that will end.
func (b *ExitBatch) Expect(ranks int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.expected += ranks
}

// Hold says that the job is being killed, so that no exit is news any more.
func (b *ExitBatch) Hold() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.held = true
}

// Add takes exits, and sends them within a few milliseconds.
func (b *ExitBatch) Add(exits ...Exit) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.exits = append(b.exits, exits...)
	b.expected -= len(exits)
	if !b.held && (b.expected <= 0 || slices.ContainsFunc(exits, func(e Exit) bool { return !e.Clean() })) {
		b.flush()
	} else if b.timer == nil {
		b.timer = time.AfterFunc(20*time.Millisecond, b.Flush)
	}
}

// Flush sends what is waiting.
func (b *ExitBatch) Flush() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.flush()
}

func (b *ExitBatch) flush() {
	if b.timer != nil {
		b.timer.Stop()
	}
	if len(b.exits) > 0 {
		b.send(&Exited{Ranks: b.exits})
	}
	b.exits, b.timer = nil, nil
}
