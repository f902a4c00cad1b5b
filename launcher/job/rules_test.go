package job

import (
	"maps"
	"slices"
	"syscall"

	"gompiexec/launcher/wire"
	"gompiexec/pmi"
	"gompiexec/rankmap"
)

// rules is what a history must keep to. It knows only the events and effects. That every
// request is answered shows in the job's ending, as a rank waits for ever otherwise.
type rules struct {
	broken string

	// The status must be one of these. A failure that takes effect at once closes the list.
	statuses  []int
	closed    bool
	mustFail  bool
	revisable *pmi.Proc

	seats     map[pmi.Proc]seat // of the ranks whose end the job has not been told
	planned   map[pmi.Proc]seat // the same, when the next world was planned
	bindings  map[wire.HostID][]rankmap.Binding
	used      map[wire.HostID]bool
	cancelled map[int]bool
	opened    map[int]bool
	worlds    int
	questions int
	releases  int

	untold           map[pmi.Proc]bool // the dead that survivors have to hear of in this Step
	deaths, endsWell bool
	isFinal          bool // no restart may follow
	restarts         int
}

type seat struct {
	host wire.HostID
	cpu  int // -1 if unbound
}

func (r *rules) require(holds bool, otherwise string) {
	if !holds && r.broken == "" {
		r.broken = otherwise
	}
}

// mayFail is for a failure that may take effect later, or not at all.
func (r *rules) mayFail(status int) {
	if !r.closed {
		r.statuses = append(r.statuses, status)
	}
}

func (r *rules) fails(status int) {
	r.mayFail(status)
	r.closed, r.mustFail = true, true
}

// dies is for a failure that a fault-tolerant job lives with.
func (h *history) dies(status int) {
	if h.job.FaultTolerant {
		h.mayFail(status)
		h.deaths = true
	} else {
		h.fails(status)
	}
}

func (h *history) beginAttempt() {
	h.rules = rules{broken: h.broken, questions: h.questions, releases: h.releases, restarts: h.restarts, opened: h.opened}
	h.seats, h.bindings, h.untold = map[pmi.Proc]seat{}, map[wire.HostID][]rankmap.Binding{}, map[pmi.Proc]bool{}
	h.used, h.cancelled = map[wire.HostID]bool{}, map[int]bool{}
}

func (h *history) expect(event Event) {
	switch e := event.(type) {
	case Begun:
		h.opened = map[int]bool{}
		h.beginAttempt()
	case Finished:
		if e.Err != nil {
			h.fails(wire.StatusLaunchFailure)
		}
	case Signalled:
		if e.Signal == syscall.SIGTERM || e.Signal == syscall.SIGINT || e.Signal == syscall.SIGQUIT {
			h.fails(wire.StatusSignal + int(e.Signal))
			h.isFinal = true
		}
	case Timer:
		h.isFinal = h.isFinal || e.kind == timeoutTimer
		if e.kind == timeoutTimer && (len(h.seats) > 0 || h.worlds == 0) {
			h.fails(wire.StatusTimeout)
		} else if e.kind == timeoutTimer || e.kind == turnTimer {
			h.mayFail(wire.StatusTimeout)
		}
	case Received:
		if e.Job == h.restarts {
			h.expectFrom(e)
		}
	}
}

func (h *history) expectFrom(frame Received) {
	switch m := frame.Message.(type) {
	case *wire.Exited:
		h.expectAfter(m.Ranks[0])
	case *wire.Disconnected:
		if !h.cancelled[m.Proc.World] && !h.closed {
			h.dies(wire.StatusFailure)
			h.revisable = &m.Proc
		}
	case *wire.PMI:
		if m.Abort != nil && h.revisable != nil && *h.revisable == m.Abort.Proc {
			h.statuses = append(h.statuses, m.Abort.Code)
		} else if m.Abort != nil && !h.cancelled[m.Abort.Proc.World] {
			h.fails(m.Abort.Code)
		}
	case *wire.Failed:
		if *m.Unstarted == 0 {
			h.fails(m.Status)
			h.isFinal = true
		}
	case *wire.Lost:
		for p, s := range h.seats {
			if slices.Contains(frame.Hosts, s.host) {
				h.awaitsBurial(p)
				delete(h.seats, p)
			}
		}
		if slices.ContainsFunc(frame.Hosts, func(id wire.HostID) bool { return h.used[id] }) {
			h.dies(wire.StatusLaunchFailure)
		} else if h.worlds == 0 {
			h.mayFail(wire.StatusLaunchFailure)
			h.mustFail = true
		}
	}
}

func (h *history) awaitsBurial(p pmi.Proc) {
	if _, isKnown := h.untold[p]; !isKnown && h.job.FaultTolerant && !h.cancelled[p.World] {
		h.untold[p] = true
	}
}

func (h *history) expectAfter(exit wire.Exit) {
	if exit.Stage != pmi.Finalized {
		h.awaitsBurial(exit.Proc)
	}
	h.endsWell = h.endsWell || exit.Clean()
	delete(h.seats, exit.Proc)
	switch {
	case h.revisable != nil && *h.revisable == exit.Proc && !exit.ByUs:
		h.statuses = append(h.statuses, exit.Status.ExitStatus())
	case h.cancelled[exit.Proc.World] || exit.ByUs:
	case exit.Status != 0:
		h.dies(exit.Status.ExitStatus())
	case exit.Stage == pmi.NotStarted:
		h.mayFail(wire.StatusFailure)
	}
}

func (h *history) check(effect Effect) {
	h.require(!h.over, "an effect follows Exit")
	switch e := effect.(type) {
	case Task:
		if e == Releasing {
			h.releases++
		}
	case Open:
		h.opened[e.World.ID], h.planned = true, maps.Clone(h.seats)
	case Retire:
		h.require(h.opened[e.World], "a world is retired that is not open")
		delete(h.opened, e.World)
	case Dismiss:
		h.restarts++
		h.require(h.restarts <= h.job.Restarts && !h.isFinal && len(h.statuses) > 0, "a restart has no cause")
		h.require(len(h.seats) == 0 && len(h.opened) == 0, "an attempt begins before the last has ended")
		h.beginAttempt()
	case Answer:
		h.questions--
	case Send:
		switch m := e.Message.(type) {
		case *wire.PMI:
			for _, p := range m.Dead {
				h.untold[p] = false
			}
		case *wire.Cancel:
			h.cancelled[m.World] = true
		case *wire.Bindings:
			for _, id := range e.Hosts {
				h.bindings[id] = m.ByLocalRank
			}
		case *wire.World:
			if m.ID == h.worlds {
				h.worlds++
				h.book(m)
			}
		}
	}
}

// book checks that no CPU is given out twice on a host that has enough of them.
func (h *history) book(w *wire.World) {
	counts := w.Layout.Counts()
	taken, held := map[seat]bool{}, map[wire.HostID]int{}
	for _, s := range h.planned {
		taken[s] = true
		held[s.host]++
	}
	for place := range w.Layout.Ranks() {
		s := seat{wire.HostID(place.Host), -1}
		if bindings := h.bindings[s.host]; bindings != nil {
			s.cpu = bindings[place.Local].CPUs.First()
			h.require(!taken[s] || held[s.host]+counts[place.Host] > hostSlots, "a CPU is given out twice while another is free")
		}
		taken[s], h.seats[pmi.Proc{World: w.ID, Rank: place.Rank}], h.used[s.host] = true, s, true
	}
}

func (h *history) checkState() {
	if j := h.job; j.phase == running {
		h.require(len(h.seats) == 0 || !slices.Contains(slices.Collect(maps.Values(h.untold)), true), "survivors are not told of a death")
		h.require(j.planner.Held() == len(h.seats), "the ledger is wrong")
		for _, w := range j.worlds {
			h.require(j.planner.Holds(w.ID) || w.phase == starting || !h.opened[w.ID], "a world that has ended is kept")
		}
	}
}

func (h *history) checkEnd() {
	h.require(slices.Contains(h.statuses, h.status) || h.status == 0 && !h.mustFail, "the status is not that of the first failure")
	h.require(h.status != 0 || !h.deaths || h.endsWell, "a job succeeds although all have died")
	h.require(h.questions == 0, "a question is not answered")
	h.require(h.releases == 1, "the fleet and the pool are not released once")
	h.require(len(h.job.launches) == 0 && (h.job.planner == nil || h.job.planner.Held() == 0), "something is still held")
}
