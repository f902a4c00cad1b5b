package plan

import (
	"cmp"
	"fmt"
	"runtime"
	"slices"

	"gompiexec/launcher/cmdline"
	"gompiexec/launcher/wire"
	"gompiexec/rankmap"
	"gompiexec/topology"
)

// Launch is a world that is yet to be planned.
type Launch struct {
	*Planner
	isSpawn  bool
	lists    []rankmap.List
	sizes    []rankmap.Command
	commands []wire.Command
	assigned *rankmap.Assignment // by what we knew of the hosts when it was made
}

// Plan is where a world's ranks run. The hosts of its layout are IDs.
type Plan struct {
	Layout   rankmap.Layout
	Commands []wire.Command
	Slots    int
	// Bindings is nil where agents do the default placement.
	Bindings map[wire.HostID]*rankmap.Placement
	Warnings []string

	policies []*rankmap.Policy // by command, before --multi-prog divides one
}

func (p *Plan) policy(app int) *rankmap.Policy { return p.policies[min(app, len(p.policies)-1)] }

func (p *Planner) firstLaunch() (*Launch, error) {
	lists, sizes, err := p.commandLists()
	if err != nil {
		return nil, err
	}
	p.firstLists = slices.Clone(lists)
	l := &Launch{Planner: p, lists: lists, sizes: sizes}
	for _, c := range p.request.Commands {
		l.commands = append(l.commands, c.Command)
	}
	if multi := p.request.MultiProg; multi != nil && sizes[0].Ranks == 0 && lists[0].Implied && sizes[0].Policy.PerHost == 0 {
		sizes[0].Ranks = multi.Ranks()
	}
	return l, nil
}

func (l *Launch) anyPolicy(test func(*rankmap.Policy) bool) bool {
	return slices.ContainsFunc(l.sizes, func(c rankmap.Command) bool { return test(c.Policy) })
}

func (l *Launch) assignsByHardware() bool {
	return l.anyPolicy((*rankmap.Policy).AssignsByHardware) || !l.isSpawn && slices.ContainsFunc(l.named, func(h *Host) bool { return h.slotsAreCores || h.slotsAreGPUs })
}

func (l *Launch) surveyIfNeeded() {
	if l.assignsByHardware() || l.anyPolicy(func(p *rankmap.Policy) bool { return !p.IsDefaultInHost() }) {
		l.survey(l.anyPolicy((*rankmap.Policy).NeedsDevices))
	}
}

// WantsMore is for when the wanted hosts have answered. It reports whether they have turned out
// to lack the CPUs, and others are to be wanted too.
func (l *Launch) WantsMore() bool {
	if l.assigned == nil || !l.anyPolicy((*rankmap.Policy).WantsRoom) {
		return false
	}
	hosts, err := l.wanted()
	return err == nil && slices.ContainsFunc(hosts, func(h *Host) bool { return h.hardware == nil })
}

// Wanted returns the hosts that have to answer before the launch can be planned.
func (l *Launch) Wanted() (hosts []*Host, err error) {
	hosts = l.named
	if l.request.Mode != cmdline.ShowTopology {
		hosts, err = l.wanted()
	}
	for i := 0; err == nil && i < len(hosts); i++ {
		l.enlist(hosts[i])
	}
	return hosts, err
}

func (l *Launch) wanted() (hosts []*Host, err error) {
	if !l.assignsByHardware() {
		assignment, err := l.assign()
		l.assigned = &assignment
		for _, id := range assignment.Layout.Hosts() {
			hosts = append(hosts, l.named[id])
		}
		return hosts, err
	}
	// Each host takes at least one rank, so those past the number of ranks are not needed.
	limits := make([]int, len(l.lists))
	for _, size := range l.sizes {
		limits[size.List] += cmp.Or(size.Ranks, rankmap.MaxRanks)
	}
	seen, isListed := map[int]bool{}, l.sizes[0].Policy.Spread == rankmap.ListedHosts
	for i := range l.lists {
		inList := map[int]bool{}
		l.lists[i].Entries = slices.DeleteFunc(slices.Clone(l.lists[i].Entries), func(e rankmap.Entry) bool {
			if e.Slots == 0 || !inList[e.Host] && len(inList) >= limits[i] && !isListed {
				return true
			}
			inList[e.Host] = true
			if !seen[e.Host] {
				seen[e.Host], hosts = true, append(hosts, l.named[e.Host])
			}
			return false
		})
	}
	return hosts, nil
}

// assign takes a host that has not answered to be like one that has.
func (l *Launch) assign() (rankmap.Assignment, error) {
	request := rankmap.Request{Lists: l.lists, Commands: l.sizes}
	described := slices.IndexFunc(l.Enlisted, func(h *Host) bool { return h.hardware != nil })
	if described < 0 || !l.assignsByHardware() && !l.anyPolicy((*rankmap.Policy).WantsRoom) {
		return rankmap.Assign(request)
	}
	request.Hardware = make([]*topology.Topology, len(l.named))
	for _, list := range l.lists {
		for i := range list.Entries {
			entry, policy := &list.Entries[i], l.sizes[0].Policy
			h := l.named[entry.Host]
			request.Hardware[h.number] = cmp.Or(h.hardware, l.Enlisted[described].hardware).Topology
			if h.slotsAreCores && !l.isSpawn {
				entry.Slots = max(1, policy.CPUs(request.Hardware[h.number])/max(1, policy.CPUsPerRank))
			}
			if h.slotsAreGPUs && !l.isSpawn {
				entry.Slots = max(1, rankmap.GPUs(*cmp.Or(h.hardware, l.Enlisted[described].hardware))/max(1, policy.GPUsPerRank))
			}
			if h.enlisted {
				var seats topology.Set
				for _, b := range l.bindingsOn(h.ID) {
					seats = seats.Or(b.Seat)
				}
				entry.BusyThreads = seats.Len()
			}
		}
	}
	return rankmap.Assign(request)
}

// Plan is for when every wanted host has answered. It enters nothing in the ledger.
func (l *Launch) Plan() (*Plan, error) {
	l.findTwins()
	assignment := l.assigned
	if assignment == nil {
		late, err := l.assign()
		assignment = &late
		if err != nil {
			return nil, err
		}
	}
	ids := make([]int, len(l.named))
	for _, h := range l.Enlisted {
		ids[h.number] = int(cmp.Or(h.twin, h).ID)
	}
	p := &Plan{
		Layout: assignment.Layout.Renumber(ids), Commands: l.commands, Slots: assignment.Slots, Warnings: assignment.Warnings,
	}
	for i, size := range l.sizes {
		l.commands[i].CPUsPerRank = size.Policy.Width()
		p.policies = append(p.policies, size.Policy)
	}
	if l.lists[0].Implied {
		p.Slots = max(p.Slots, runtime.NumCPU())
	}
	if multi := l.request.MultiProg; multi != nil && !l.isSpawn {
		var err error
		if p.Layout, p.Commands, err = multi.Apply(p.Layout, l.commands[0]); err != nil {
			return nil, err
		}
	}
	if rank, size := l.request.InputRank, p.Layout.Size(); rank >= size && !l.isSpawn {
		return nil, fmt.Errorf("--stdin names rank %d, but the job has ranks 0 to %d", rank, size-1)
	}
	if !l.isSpawn && l.request.Restarts > 0 {
		l.firstRanks = p.Layout.Counts()
	}
	if l.Survey != nil {
		if err := l.place(p); err != nil {
			return nil, err
		}
	}
	if l.Parts != nil {
		l.confine(p)
	}
	return p, nil
}
