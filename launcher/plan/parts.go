package plan

import (
	"cmp"
	"slices"

	"gompiexec/launcher/wire"
	"gompiexec/machines"
	"gompiexec/rankmap"
	"gompiexec/topology"
)

// Capacity is a host with all its slots, for a sweep to divide.
type Capacity struct {
	machines.Host
	Hardware rankmap.Host
}

// Capacities returns the hosts that have described themselves. With no list, this host has a slot for each core.
func (p *Planner) Capacities() (hosts []Capacity) {
	p.findTwins()
	slots := map[*Host]int{}
	for _, entry := range p.firstLists[0].Entries {
		h := p.named[entry.Host]
		slots[cmp.Or(h.twin, h)] += entry.Slots
	}
	for _, h := range p.Enlisted {
		if h.Lost || h.hardware == nil || slots[h] == 0 {
			continue
		}
		c := Capacity{h.Host, *h.hardware}
		c.Slots = slots[h]
		if p.firstLists[0].Implied || h.slotsAreCores {
			c.Slots = max(1, p.request.Policy.CPUs(h.Topology()))
		}
		hosts = append(hosts, c)
	}
	return hosts
}

// Part is what a job of a sweep has of a host.
type Part struct {
	CPUs topology.Set
	GPUs []string // the variables that show only its own, if it has any
}

// confine keeps ranks that would be unbound on their job's part, unless they have asked not to be.
func (l *Launch) confine(p *Plan) {
	if p.Bindings == nil {
		p.Bindings = map[wire.HostID]*rankmap.Placement{}
	}
	for _, id := range p.Layout.Hosts() {
		h := l.Enlisted[id]
		ranks, part := p.Layout.On(id), l.Parts[h.Key()]
		bindings := make([]rankmap.Binding, len(ranks))
		if placed := p.Bindings[h.ID]; placed != nil {
			copy(bindings, placed.Bindings)
		}
		for i := range bindings {
			policy, b := p.policy(ranks[i].App), &bindings[i]
			if b.CPUs.Empty() && policy.Bind.To != rankmap.Nothing {
				b.CPUs = part.CPUs
			}
			if policy.Torch && policy.GPUsPerRank == 0 {
				b.Env = slices.Concat(b.Env, part.GPUs)
			}
		}
		p.Bindings[h.ID] = &rankmap.Placement{Bindings: bindings}
	}
}
