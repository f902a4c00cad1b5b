package tree

import (
	"slices"
	"time"
)

// This file decides what becomes of a rank's processes at the end of a job. It does
// no I/O. Each process is of one class, which its children inherit.
type class int

const (
	// A child may work until the grace is over. Once the children are idle, those that
	// read no pipe are ended first, so that the readers see the end of their input.
	child class = iota
	// A filter is draining what the rank wrote, and runs to its end.
	filter
	// A doubtful process reads a pipe of a rank that is being killed. It may be a filter,
	// or the program itself, as in "cat input | ./app". It gets a moment.
	doubtful
)

const (
	// termTime is how long an idle process has after TERM, and a reader after the end
	// of its input, to show that it has work to do.
	termTime = 300 * time.Millisecond
	// doubtTime is the moment for doubtful processes. It is termTime if nothing was
	// writing to them, as with a here-document.
	doubtTime = time.Second
	// filterPatience is how long a filter may neither work nor read, unless the grace is longer.
	filterPatience = 30 * time.Second
	// maxRounds of signals end any pipeline. What still comes up then is evading us.
	maxRounds = 6
)

// clock is the time of one look.
type clock struct {
	time.Time
	elapsed time.Duration // since the last look
	stalled bool          // output has waited for a slow reader meanwhile
	grace   time.Duration
	overdue bool // the grace is over
}

// verdict is what to do after one look.
type verdict struct {
	term, kill []*member
	cutShort   []*member // those of them that were at work
}

// remains is what we know of one rank's processes.
type remains struct {
	classes map[id]class
	doomed  bool // all but readers are killed on sight

	children   gauge
	rounds     int       // of signals
	nextRound  time.Time // not before
	termed     map[id]bool
	namedChild bool

	filters  gauge
	progress time.Time
	unread   int

	doubtLeft time.Duration
	wasFed    bool
}

// doom is for a rank that is being killed. Its readers that wait for input are filters
// for sure, unless there is no time for any.
func (r *remains) doom(members []*member, now time.Time, trusted func(*member) bool) {
	r.doomed, r.rounds, r.nextRound = true, max(r.rounds, 1), now.Add(termTime)
	r.doubt(those(members, func(m *member) bool { return m.reader && !trusted(m) }))
}

func (r *remains) doubt(readers []*member) {
	if r.classes == nil {
		r.classes = map[id]class{}
	}
	for _, m := range readers {
		r.wasFed = r.wasFed || m.fed || m.owner.exited
		r.classes[m.id] = doubtful
	}
	r.doubtLeft = termTime
	if r.wasFed {
		r.doubtLeft = doubtTime
	}
}

// judge takes one look at the rank's processes, parents first.
func (r *remains) judge(members []*member, now clock) (v verdict) {
	r.classify(members)
	of := func(c class) []*member { return those(members, func(m *member) bool { return r.classes[m.id] == c }) }
	r.judgeDoubtful(of(doubtful), now, &v)
	r.judgeFilters(of(filter), now, &v)
	r.judgeChildren(of(child), now, &v)
	return v
}

func (r *remains) classify(members []*member) {
	classes := make(map[id]class, len(members))
	// After we have ended its writer, a reader has to show that it had a use for its input.
	proven := r.rounds == 0 || r.children.working(termTime)
	for _, m := range members {
		c, known := r.classes[m.id]
		if !known && m.parent != nil {
			c = classes[m.parent.id]
		}
		if c == child && m.draining && (proven || m.unread > 0 || m.parent != nil && classes[m.parent.id] == filter) {
			c = filter
		}
		classes[m.id] = c
	}
	r.classes = classes
}

func (r *remains) judgeDoubtful(members []*member, now clock, v *verdict) {
	if !now.stalled || !slices.ContainsFunc(members, func(m *member) bool { return m.mayWrite && !m.busy }) {
		r.doubtLeft -= now.elapsed
	}
	if r.doubtLeft > 0 {
		return
	}
	v.kill = append(v.kill, members...)
	if r.wasFed {
		v.cutShort = append(v.cutShort, members...)
	}
}

func (r *remains) judgeFilters(members []*member, now clock, v *verdict) {
	r.filters.add(members, now)
	unread := 0
	for _, m := range members {
		unread = max(unread, m.unread)
	}
	if members == nil || r.progress.IsZero() || unread < r.unread || r.filters.working(quietTime) {
		r.progress = now.Time
	}
	r.unread = unread
	if now.Sub(r.progress) >= max(filterPatience, now.grace) {
		v.kill, v.cutShort = append(v.kill, members...), append(v.cutShort, members...)
	}
}

func (r *remains) judgeChildren(members []*member, now clock, v *verdict) {
	if r.doomed {
		v.kill = append(v.kill, those(members, (*member).plain)...)
		members = slices.DeleteFunc(members, (*member).plain)
	}
	r.children.add(members, now)
	if r.nextRound.IsZero() {
		r.nextRound = now.Add(quietTime)
	}
	stretch := quietTime
	if r.rounds > 0 {
		stretch = termTime
	}
	working := r.children.working(stretch)
	if members == nil || now.Before(r.nextRound) || !now.overdue && !r.children.idle(stretch) {
		return
	}

	targets := those(members, (*member).plain)
	if targets != nil && working {
		r.doubt(those(members, func(m *member) bool { return m.reader && !m.waiting() }))
	}
	if targets == nil {
		targets = members
	}
	if working && !r.namedChild {
		r.namedChild, v.cutShort = true, append(v.cutShort, r.children.lately(slices.DeleteFunc(slices.Clone(members), (*member).waiting))...)
	}
	r.rounds, r.nextRound = r.rounds+1, now.Add(termTime)
	if r.rounds >= maxRounds {
		r.doomed, targets = true, members
	}
	if r.rounds >= maxRounds || slices.ContainsFunc(targets, func(m *member) bool { return r.termed[m.id] }) {
		v.kill = append(v.kill, targets...)
		return
	}
	v.term, r.termed = targets, map[id]bool{}
	for _, m := range targets {
		r.termed[m.id] = true
	}
}
