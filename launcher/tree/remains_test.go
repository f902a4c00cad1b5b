package tree

import (
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"
)

// actor is a process as a function of time.
type actor struct {
	name string
	act  func(m *member, age time.Duration, writerLives bool)
	// ends is when it does so by itself, if ever.
	ends        time.Duration
	ignoresTERM bool
}

type outcome struct {
	ended         time.Duration
	signalled     bool
	named, exists bool
}

func sleeps(*member, time.Duration, bool)      {}
func burns(m *member, _ time.Duration, _ bool) { m.busy = true }

func monitors(m *member, age time.Duration, _ bool) {
	m.work = work{ticks: uint64(age / time.Second), read: uint64(age/(100*time.Millisecond)) * 8000, written: uint64(age/(100*time.Millisecond)) * 30}
}

func copies(m *member, age time.Duration, _ bool) {
	m.work.written = uint64(age/(200*time.Millisecond)) << 20
}

func draining(act func(*member, time.Duration, bool)) func(*member, time.Duration, bool) {
	return func(m *member, age time.Duration, writerLives bool) {
		m.reader, m.fed, m.draining = true, writerLives, !writerLives
		if !writerLives {
			act(m, age, false)
		}
	}
}

// play judges the actors of a rank that has ended. Those that are not readers write to those that are.
func play(grace time.Duration, actors ...actor) map[string]outcome {
	const step = 25 * time.Millisecond
	rank, outcomes, start := &Rank{exited: true}, map[string]outcome{}, time.Now()
	for _, a := range actors {
		outcomes[a.name] = outcome{exists: true}
	}
	for age, writerLives := time.Duration(0), true; age < 210*time.Second; age += step {
		var members []*member
		for pass := range 2 { // the first finds the writers
			members = nil
			for pid, a := range actors {
				if o := outcomes[a.name]; o.exists && a.ends > 0 && age >= a.ends {
					outcomes[a.name] = outcome{ended: age}
				} else if o.exists {
					members = append(members, &member{pid: pid, name: a.name, owner: rank})
					a.act(members[len(members)-1], age, writerLives)
				}
			}
			if pass == 0 {
				writerLives = slices.ContainsFunc(members, (*member).plain)
			}
		}
		if members == nil {
			break
		}
		v := rank.remains.judge(members, clock{Time: start.Add(age), elapsed: step, grace: grace, overdue: age >= grace})
		for _, m := range members {
			o := outcomes[m.name]
			o.named = o.named || slices.Contains(v.cutShort, m)
			if slices.Contains(v.kill, m) || slices.Contains(v.term, m) && !actors[m.pid].ignoresTERM {
				o.exists, o.signalled, o.ended = false, true, age
			}
			outcomes[m.name] = o
		}
	}
	return outcomes
}

func TestFates(t *testing.T) {
	const grace, s = 5 * time.Second, time.Second
	readsSlowly := func(m *member, age time.Duration, _ bool) { m.unread = 1000 - int(age/(20*s)) }
	for _, c := range []struct {
		actor
		earliest, latest time.Duration
		signalled, named bool
	}{
		{actor{name: "sleeper", act: sleeps}, s / 2, s, true, false},
		{actor{name: "stubborn monitor", act: monitors, ignoresTERM: true}, s / 2, s, true, false},
		{actor{name: "short worker", act: burns, ends: 4 * s}, 4 * s, 4 * s, false, false},
		{actor{name: "long worker", act: burns}, grace, grace, true, true},
		{actor{name: "copier", act: copies, ignoresTERM: true}, grace, grace + s, true, true},
		{actor{name: "sort", act: draining(burns), ends: 200 * s}, 200 * s, 200 * s, false, false},
		{actor{name: "slow filter", act: draining(readsSlowly), ends: 200 * s}, 200 * s, 200 * s, false, false},
		{actor{name: "stuck filter", act: draining(sleeps)}, filterPatience, filterPatience + s, true, true},
		{actor{name: "monitor on a pipe", act: draining(monitors)}, filterPatience, filterPatience + s, true, true},
	} {
		if o := play(grace, c.actor)[c.name]; o.exists || o.ended < c.earliest || o.ended > c.latest || o.signalled != c.signalled || o.named != c.named {
			t.Errorf("%s: %+v", c.name, o)
		}
	}
}

// Whatever else is there, everything ends, work is cut only after the grace and is then
// named, and a filter is never signalled.
func TestAnyMixEnds(t *testing.T) {
	kinds := []actor{
		{name: "sleeper", act: sleeps}, {name: "monitor", act: monitors}, {name: "worker", act: burns}, {name: "copier", act: copies},
		{name: "sort", act: draining(burns), ends: 100 * time.Second},
	}
	rapid.Check(t, func(t *rapid.T) {
		grace := time.Duration(rapid.IntRange(0, 40).Draw(t, "grace")) * time.Second
		var actors []actor
		for _, a := range kinds {
			if rapid.Bool().Draw(t, a.name) {
				a.ignoresTERM = rapid.Bool().Draw(t, "ignores TERM")
				actors = append(actors, a)
			}
		}
		for name, o := range play(grace, actors...) {
			works := name == "worker" || name == "copier"
			if o.exists || works && (!o.named || o.ended < grace) || name == "sort" && (o.signalled || o.named) || name == "sleeper" && o.named {
				t.Errorf("%s: %+v", name, o)
			}
		}
	})
}
