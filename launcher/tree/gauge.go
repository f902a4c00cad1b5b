package tree

import (
	"slices"
	"time"
)

// quietTime is how long processes must do next to nothing before we call them idle.
const quietTime = 500 * time.Millisecond

// A monitor loop wakes now and then, runs a few commands and writes a few lines.
// Work is more than that, by any of these measures.
const (
	busyShare       = 0.4 // of the time, some process runs or waits for a CPU or disk
	cpuShare        = 0.4 // of one CPU
	writingShare    = 0.7 // of the looks find that something was written
	writtenEachTime = 64 << 10
	readEachTime    = 1 << 20
)

// gauge tells whether some processes, taken together, are at work.
type gauge struct {
	last    map[id]work
	lastAt  time.Time
	samples []sample // of the last quietTime
	active  map[id]time.Time
}

// sample is what was done between two looks.
type sample struct {
	work
	from, to time.Time
	busy     bool
}

// add takes a look. Processes that wait for our reader count as busy.
func (g *gauge) add(members []*member, now clock) {
	s, counters, active := sample{from: g.lastAt, to: now.Time}, make(map[id]work, len(members)), map[id]time.Time{}
	for _, m := range members {
		before, busy := g.last[m.id], m.busy || now.stalled && m.mayWrite
		counters[m.id], active[m.id], s.busy = m.work, g.active[m.id], s.busy || busy
		if busy || g.last != nil && m.work != before {
			active[m.id] = now.Time
		}
		s.ticks += m.work.ticks - min(before.ticks, m.work.ticks)
		s.read += m.work.read - min(before.read, m.work.read)
		s.written += m.work.written - min(before.written, m.work.written)
	}
	if g.last == nil {
		s = sample{from: now.Time, to: now.Time, busy: s.busy}
	}
	g.last, g.lastAt, g.active = counters, now.Time, active
	g.samples = append(slices.DeleteFunc(g.samples, func(old sample) bool { return now.Sub(old.to) >= quietTime }), s)
}

// working judges the last stretch of time, which is at most quietTime.
func (g *gauge) working(stretch time.Duration) bool {
	var sum work
	var total, busy, writing time.Duration
	for _, s := range g.samples {
		if g.lastAt.Sub(s.to) >= stretch {
			continue
		}
		length := s.to.Sub(s.from)
		total, sum = total+length, work{sum.ticks + s.ticks, sum.read + s.read, sum.written + s.written}
		if s.busy {
			busy += length
		}
		if s.written > 0 {
			writing += length
		}
	}
	above := func(part time.Duration, share float64) bool {
		return part.Seconds() > share*max(total, stretch).Seconds()
	}
	return above(busy, busyShare) || above(time.Duration(sum.ticks)*(time.Second/ticksPerSecond), cpuShare) ||
		above(writing, writingShare) || sum.written >= writtenEachTime || sum.read >= readEachTime
}

// idle also wants the last look to be quiet: work may just have begun.
func (g *gauge) idle(stretch time.Duration) bool {
	return !g.samples[len(g.samples)-1].busy && !g.working(stretch)
}

// lately returns the members that have done anything in the last quietTime.
func (g *gauge) lately(members []*member) []*member {
	return those(members, func(m *member) bool { return g.lastAt.Sub(g.active[m.id]) < quietTime })
}
