package rankmap

import (
	"fmt"
	"slices"

	"gompiexec/topology"
)

// Binding is what one rank gets of its host.
type Binding struct {
	CPUs    topology.Set           // empty if unbound
	Memory  *topology.MemoryPolicy // nil if inherited
	Devices []string               // the GPUs and the NIC, by name or address
	Env     []string               // NAME=VALUE, which selects those devices
}

// Host is what Place knows of a host.
type Host struct {
	Topology *topology.Topology
	// Env is the DeviceEnv of what the ranks would inherit.
	Env map[string]string
}

// Placement is the result of Place.
type Placement struct {
	Bindings []Binding // by local rank
	Warning  string
}

// Place binds the ranks of one host. Unless there is a rankfile, only their
// number matters.
func Place(p *Policy, host Host, ranks []int) (Placement, error) {
	h := newHardware(p, host.Topology)
	locales, warning, err := h.locales()
	if err != nil {
		return Placement{}, err
	}
	mappedRanks := p.mapRanks(locales, len(ranks))
	if err := h.checkSharing(locales, mappedRanks); err != nil {
		return Placement{}, err
	}
	h.rankOrder(mappedRanks)

	var cpus []topology.Set
	if p.Rankfile != nil {
		cpus, err = h.rankfileCPUs(ranks)
	} else {
		cpus, err = h.bind(mappedRanks, warning == "" && p.mapsToObjects())
	}
	if err != nil {
		return Placement{}, err
	}
	bindings := make([]Binding, len(ranks))
	for i := range bindings {
		if cpus != nil {
			bindings[i].CPUs = cpus[i%len(cpus)]
		} else if !p.CPUSet.Empty() {
			bindings[i].CPUs = h.usable
		}
	}
	if err := h.bindMemory(bindings); err != nil {
		return Placement{}, err
	}
	if err := h.giveGPUs(bindings, host.Env); err != nil {
		return Placement{}, err
	}
	return Placement{bindings, warning}, h.giveNICs(bindings, host.Env)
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
		return p.Bind.Lists, h.checkUsable(union(p.Bind.Lists))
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
		first := i * len(cores) / n
		shares[i] = union(cores[first:max(first+1, (i+1)*len(cores)/n)])
	}
	return shares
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

func (h hardware) bindMemory(bindings []Binding) error {
	memory := h.policy.Memory
	if !memory.Set {
		return nil
	}
	var all topology.Set
	for _, node := range h.topology.Nodes {
		all.Add(node.ID)
	}
	if !h.topology.AllowedNodes.Empty() {
		all = all.And(h.topology.AllowedNodes)
	}
	if beyond := union(memory.Nodes).Without(all); !beyond.Empty() {
		return fmt.Errorf("cannot take memory from NUMA nodes %s: this job may use only %s\nhint: name nodes among those, or use --mem-bind local", beyond, all)
	}
	for i := range bindings {
		policy := &topology.MemoryPolicy{Mode: memory.Mode}
		switch {
		case memory.Mode == topology.MemoryFirstTouch:
		case len(memory.Nodes) > 0:
			policy.Nodes = memory.Nodes[i%len(memory.Nodes)]
		case memory.Mode == topology.MemoryInterleave:
			policy.Nodes = h.topology.NearestNodes(h.usable, all)
		default:
			policy.Nodes = h.topology.NearestNodes(h.cpusOf(bindings[i]), all)
		}
		bindings[i].Memory = policy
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
