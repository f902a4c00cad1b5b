package wire

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"gompiexec/pmi"
)

// Gathering merges the parts of an answer on their way up the tree. It sends what it has
// once all that were expected have come, or one is urgent, or the first has waited its time.
type Gathering[Part any] struct {
	// Send takes the parts to merge into one message. It must not block.
	Send func([]Part)
	// Patience is how long a part may wait for the others. With none, it waits for ever.
	Patience time.Duration

	mu       sync.Mutex
	expected int
	parts    []Part
	timer    *time.Timer
}

// Expect adds to what has to come, in any unit.
func (g *Gathering[Part]) Expect(count int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.expected += count
}

// Add takes a part that counts for so much, and reports whether all have now come.
func (g *Gathering[Part]) Add(part Part, count int, urgent bool) (complete bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.parts, g.expected = append(g.parts, part), g.expected-count
	if g.expected <= 0 || urgent {
		g.flush()
	} else if g.timer == nil && g.Patience > 0 {
		g.timer = time.AfterFunc(g.Patience, g.Flush)
	}
	return g.expected <= 0
}

// Flush sends what is waiting.
func (g *Gathering[Part]) Flush() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.flush()
}

func (g *Gathering[Part]) flush() {
	if g.timer != nil {
		g.timer.Stop()
	}
	if len(g.parts) > 0 {
		g.Send(g.parts)
	}
	g.parts, g.timer = nil, nil
}

// Clean reports whether the rank gave no sign of trouble.
func (e Exit) Clean() bool {
	return e.Status == 0 && (e.Stage == pmi.NotStarted || e.Stage == pmi.Finalized)
}

// Exits gathers the ends of ranks. A failure is urgent, until Hold.
type Exits struct {
	Gathering[[]Exit]
	held atomic.Bool
}

// NewExits returns an Exits that expects none yet.
func NewExits(send func(Message)) *Exits {
	return &Exits{
		Send: func(parts [][]Exit) { send(&Exited{Ranks: slices.Concat(parts...)}) }, Patience: 20 * time.Millisecond}
}

// Hold says that the job is being killed, so that no exit is news any more.
func (e *Exits) Hold() {
	if !e.held.Swap(true) {
		e.Expect(1) // which never comes: they go with Done
	}
}

// Add takes exits.
func (e *Exits) Add(exits ...Exit) {
	e.Gathering.Add(exits, len(exits), !e.held.Load() && slices.ContainsFunc(exits, func(e Exit) bool { return !e.Clean() }))
}
