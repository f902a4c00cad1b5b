package rankmap

import (
	"cmp"
	"fmt"
	"slices"

	"gompiexec/topology"
)

// Binding is what one rank gets of its host.
type Binding struct {
	CPUs     topology.Set           // empty if unbound
	Memory   *topology.MemoryPolicy // nil if inherited
	Devices  []string               // the GPUs and the NIC, by name or address
	Env      []string               // NAME=VALUE, which selects those devices
	Defaults []string               // NAME=VALUE, for those that the user has not set
	// Seat is the part of its CPUs that was meant for it alone.
	Seat topology.Set `cbor:"-"`
}

// Host is what Place knows of a host.
type Host struct {
	Topology *topology.Topology
	// Env is the DeviceEnv of what the ranks would inherit.
	Env map[string]string
	// Held is what ranks of other worlds have.
	Held []Binding
}

// Placement is the result of Place.
type Placement struct {
	Bindings []Binding // by local rank
	Warning  string
}

// Place binds the ranks of one host.
func Place(host Host, members []Member) (Placement, error) {
	placement, used := Placement{Bindings: make([]Binding, len(members))}, load{}
	for _, b := range host.Held {
		used.add(b)
	}
	groups := groupsOf(members)
	for _, g := range groups {
		whole := newHardware(g.policy, host.Topology)
		h, err := whole.leastUsed(used, len(g.locals))
		if err != nil {
			return Placement{}, err
		}
		ranks := make([]int, len(g.locals))
		for i, local := range g.locals {
			ranks[i] = members[local].Rank
		}
		bindings, warning, err := h.place(ranks, !h.usable.Equal(whole.usable))
		if err != nil {
			return Placement{}, err
		}
		if g.policy.Torch && g.policy.GPUsPerRank == 0 {
			h.followGPUs(host.Env, g.locals, bindings)
		}
		placement.Warning = cmp.Or(placement.Warning, warning)
		for i, local := range g.locals {
			placement.Bindings[local] = bindings[i]
			if len(groups) > 1 {
				used.add(bindings[i])
			}
		}
	}
	if err := bindMemory(host.Topology, members, placement.Bindings); err != nil {
		return Placement{}, err
	}
	d := deviceDealer{newHardware(members[0].Policy, host.Topology), host, members, placement.Bindings}
	if err := cmp.Or(d.giveGPUs(), d.giveNICs()); err != nil {
		return Placement{}, err
	}
	return placement, nil
}

// place gives ranks their CPUs. If confined, even unbound ones keep to those that are usable.
func (h hardware) place(ranks []int, confined bool) (bindings []Binding, warning string, err error) {
	p := h.policy
	locales, warning, err := h.locales()
	if err != nil {
		return nil, "", err
	}
	mappedRanks := p.mapRanks(locales, len(ranks))
	if err := h.checkSharing(locales, mappedRanks); err != nil {
		return nil, "", err
	}
	h.rankOrder(mappedRanks)

	var cpus []topology.Set
	if p.Rankfile != nil {
		cpus, err = h.rankfileCPUs(ranks)
	} else {
		cpus, err = h.bind(mappedRanks, warning == "" && p.mapsToObjects())
	}
	if err != nil {
		return nil, "", err
	}
	bindings = make([]Binding, len(ranks))
	for i := range bindings {
		b := &bindings[i]
		if cpus != nil {
			b.CPUs = cpus[i%len(cpus)]
		} else if confined || !p.CPUSet.Empty() {
			b.CPUs = h.usable
		}
		if seat := mappedRanks[i].seat(); p.namesCPUs() || p.Bind.To == EachCPU {
			b.Seat = b.CPUs
		} else if !p.takesWhatIsLeft() && seat.Meets(b.CPUs) {
			b.Seat = seat
		}
	}
	if p.OpenMP {
		h.planThreads(bindings)
	}
	return bindings, warning, nil
}

// bind returns CPUs by local rank. A short result repeats; none leaves the
// ranks unbound.
func (h hardware) bind(ranks []mapped, mappedToObjects bool) ([]topology.Set, error) {
	p := h.policy
	switch p.Bind.To {
	case Nothing:
		return nil, nil
	case Objects:
		return h.bindToObjects(ranks)
	case CPULists:
		lists := p.Bind.Lists[:min(len(ranks), len(p.Bind.Lists))]
		return lists, h.checkUsable(union(lists))
	case EachListed:
		return each(ranks, mapped.seat), nil
	case EachCPU:
		var cpus []topology.Set
		for cpu := range h.usable.All() {
			cpus = append(cpus, topology.NewSet(cpu))
		}
		return cpus, nil
	case Shares:
		return h.shares(len(ranks)), nil
	case NearDevice:
		return h.cpusNearDevices()
	case Automatic:
	}
	switch {
	case p.CPUsPerRank > 0:
		return each(ranks, mapped.seat), nil
	case !mappedToObjects && p.OpenMP:
		return h.shares(len(ranks)), nil
	case !mappedToObjects:
		return h.numaShares(len(ranks)), nil
	case p.Device == "" && slices.ContainsFunc(ranks, mapped.sharesSeat):
		return nil, nil // the kernel balances an overloaded host better than we can
	}
	return each(ranks, func(m mapped) topology.Set { return m.locale.cpus }), nil
}

func (h hardware) bindToObjects(ranks []mapped) ([]topology.Set, error) {
	bind := h.policy.Bind
	if bind.Level <= topology.Core {
		return each(ranks, mapped.seat), nil
	}
	objects, count := h.objects(bind.Level), max(1, bind.Count)
	switch {
	case len(objects) == 0 && bind.IfSupported:
		return nil, nil
	case len(objects) < count:
		return nil, h.lacks(bind.Level, count)
	case h.policy.CPUsPerRank > 0:
		return each(ranks, func(m mapped) topology.Set { return union(meeting(objects, m.seat())) }), nil
	}
	groups := joined(objects, count)
	inLocale := map[*locale][]topology.Set{}
	return each(ranks, func(m mapped) topology.Set {
		if inLocale[m.locale] == nil {
			if inLocale[m.locale] = meeting(groups, m.locale.cpus); inLocale[m.locale] == nil {
				inLocale[m.locale] = []topology.Set{m.locale.cpus} // it lies outside every such object
			}
		}
		choices := inLocale[m.locale]
		return choices[m.nth%len(choices)]
	}), nil
}

// shares cuts the cores into n equal contiguous shares.
func (h hardware) shares(n int) []topology.Set {
	cores := h.objects(h.policy.cpuLevel())
	shares := make([]topology.Set, n)
	for i := range shares {
		shares[i] = union(share(cores, i, n))
	}
	return shares
}

// share returns the ith of n shares, of at least one unit.
func share(units []topology.Set, i, n int) []topology.Set {
	first := i * len(units) / n
	return units[first:max(first+1, (i+1)*len(units)/n)]
}

// SlotCPUs returns the CPUs of some of a host's slots, each of which stands for
// an equal share of its cores.
func SlotCPUs(t *topology.Topology, slots int, numbers []int) (cpus topology.Set) {
	shares := newHardware(&Policy{}, t).shares(slots)
	for _, number := range numbers {
		cpus = cpus.Or(shares[number])
	}
	return cpus
}

// numaShares is the default placement: each share widened to whole NUMA nodes.
// Memory stays local, threads have room, no core is left idle, and concurrent
// jobs never pile onto one core.
func (h hardware) numaShares(n int) []topology.Set {
	nodes := h.objects(topology.NUMA)
	if n == 1 || len(nodes) == 1 {
		return nil
	}
	shares := h.shares(n)
	for i, share := range shares {
		shares[i] = union(meeting(nodes, share))
	}
	return shares
}

func (h hardware) cpusNearDevices() ([]topology.Set, error) {
	name := h.policy.Bind.Device
	var cpus []topology.Set
	for _, device := range h.devices(name) {
		if near := device.CPUs.And(h.usable); !near.Empty() {
			cpus = append(cpus, near)
		}
	}
	if cpus == nil {
		return nil, fmt.Errorf("this job may use no CPU that is known to be near %s (%s)\nhint: --show-topology shows where the devices are",
			name, h.deviceNames())
	}
	return cpus, nil
}

func (h hardware) checkUsable(cpus topology.Set) error {
	if beyond := cpus.Without(h.usable); !beyond.Empty() {
		return fmt.Errorf("cannot bind to CPUs %s: this job may use only %s\nhint: name CPUs among those, or use --bind-to core", beyond, h.usable)
	}
	return nil
}

// cpusOf returns where a rank may run, bound or not.
func (h hardware) cpusOf(b Binding) topology.Set {
	if b.CPUs.Empty() {
		return h.usable
	}
	return b.CPUs
}

func each(ranks []mapped, cpusFor func(mapped) topology.Set) []topology.Set {
	cpus := make([]topology.Set, len(ranks))
	for i, rank := range ranks {
		cpus[i] = cpusFor(rank)
	}
	return cpus
}
