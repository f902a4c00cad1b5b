package plan

import (
	"cmp"
	"slices"

	"gompiexec/launcher/wire"
	"gompiexec/pmi"
	"gompiexec/rankmap"
)

// Ledger records which ranks hold each host's slots, CPUs and devices. Every plan is made
// from it, and entered in it.
type Ledger struct {
	worlds map[int]*holding // those that hold anything
	slots  map[wire.HostID]int
	total  int
}

// holding is one world's part.
type holding struct {
	*Plan
	index    rankmap.Index
	released []bool // by rank
	held     int
}

// Take enters the ranks of a world.
func (l *Ledger) Take(world int, p *Plan) {
	if l.worlds == nil {
		l.worlds, l.slots = map[int]*holding{}, map[wire.HostID]int{}
	}
	index := p.Layout.Index()
	l.worlds[world] = &holding{p, index, make([]bool, index.Size()), index.Size()}
	for _, run := range p.Layout {
		l.slots[wire.HostID(run.Host)] += run.Count
	}
	l.total += index.Size()
}

// Release gives back all that a rank holds.
func (l *Ledger) Release(p pmi.Proc) {
	h := l.worlds[p.World]
	h.released[p.Rank] = true
	l.slots[wire.HostID(h.index.At(p.Rank).Host)]--
	l.total--
	h.held--
	if h.held == 0 {
		delete(l.worlds, p.World)
	}
}

// Held returns how many slots are held, on all hosts.
func (l *Ledger) Held() int { return l.total }

// Holds reports whether any rank of a world holds anything.
func (l *Ledger) Holds(world int) bool { return l.worlds[world] != nil }

// HeldOn returns the ranks that hold a host's slots, in order.
func (l *Ledger) HeldOn(host wire.HostID) (ranks []pmi.Proc) {
	l.each(host, func(p pmi.Proc, _ rankmap.Binding) { ranks = append(ranks, p) })
	slices.SortFunc(ranks, func(a, b pmi.Proc) int { return cmp.Or(a.World-b.World, a.Rank-b.Rank) })
	return ranks
}

func (l *Ledger) each(host wire.HostID, visit func(pmi.Proc, rankmap.Binding)) {
	for world, h := range l.worlds {
		for _, rank := range h.Layout.On(int(host)) {
			var binding rankmap.Binding
			if placement := h.Bindings[host]; placement != nil {
				binding = placement.Bindings[rank.Local]
			}
			if !h.released[rank.Rank] {
				visit(pmi.Proc{World: world, Rank: rank.Rank}, binding)
			}
		}
	}
}

// policyOfRank is for one that holds its slot.
func (l *Ledger) policyOfRank(p pmi.Proc) *rankmap.Policy {
	h := l.worlds[p.World]
	return h.policy(h.index.At(p.Rank).App)
}

// bindingsOn returns those of the ranks that hold a host's slots.
func (l *Ledger) bindingsOn(host wire.HostID) (bindings []rankmap.Binding) {
	if l.slots[host] > 0 {
		l.each(host, func(_ pmi.Proc, b rankmap.Binding) { bindings = append(bindings, b) })
	}
	return bindings
}
