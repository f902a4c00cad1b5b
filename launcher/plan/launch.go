package plan

import (
	"cmp"
	"errors"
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
	policy   rankmap.Policy
	lists    []rankmap.List
	sizes    []rankmap.Command
	commands []wire.Command
	assigned *rankmap.Assignment // if that needs no hardware
}

// Plan is where a world's ranks run. The hosts of its layout are IDs.
type Plan struct {
	Layout      rankmap.Layout
	Commands    []wire.Command
	Slots       int
	CPUsPerRank int
	// Bindings is nil where agents do the default placement.
	Bindings map[wire.HostID]*rankmap.Placement
	Warnings []string
}

func (p *Planner) firstLaunch() (*Launch, error) {
	lists, sizes, err := p.commandLists()
	if err != nil {
		return nil, err
	}
	p.firstLists = slices.Clone(lists)
	l := &Launch{Planner: p, policy: p.request.Policy, lists: lists, sizes: sizes}
	for _, c := range p.request.Commands {
		l.commands = append(l.commands, c.Command)
	}
	if multi := p.request.MultiProg; multi != nil && sizes[0].Ranks == 0 && lists[0].Implied && l.policy.PerHost == 0 {
		sizes[0].Ranks = multi.Ranks()
	}
	return l, nil
}

func (l *Launch) assignsByHardware() bool {
	return l.policy.AssignsByHardware() || l.request.OpenMPI && slices.ContainsFunc(l.named, func(h *Host) bool { return h.slotsAreCores })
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
	seen := map[int]bool{}
	for i := range l.lists {
		inList := map[int]bool{}
		l.lists[i].Entries = slices.DeleteFunc(slices.Clone(l.lists[i].Entries), func(e rankmap.Entry) bool {
			if e.Slots == 0 || !inList[e.Host] && len(inList) >= limits[i] && l.policy.Spread != rankmap.ListedHosts {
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

func (l *Launch) assign() (rankmap.Assignment, error) {
	request := rankmap.Request{Policy: &l.policy, Lists: l.lists, Commands: l.sizes}
	if l.assignsByHardware() {
		request.Hardware = make([]*topology.Topology, len(l.named))
		for _, list := range l.lists {
			for i, entry := range list.Entries {
				h := l.named[entry.Host]
				request.Hardware[h.number] = h.hardware.Topology
				if h.slotsAreCores && !l.isSpawn {
					list.Entries[i].Slots = max(1, l.policy.CPUs(h.hardware.Topology)/max(1, l.policy.CPUsPerRank))
				}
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
		CPUsPerRank: max(l.policy.CPUsPerRank, l.policy.Bind.Count),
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
	if l.Survey == nil {
		return p, nil
	}
	if l.request.OpenMPI {
		l.policy.DefaultAsOpenMPI(p.Layout.Size(), l.request.MapIsGiven)
	}
	return p, l.place(p)
}

// place does the work once for each kind of idle host and number of ranks.
func (l *Launch) place(p *Plan) error {
	type kind struct {
		hardware *rankmap.Host
		ranks    int
		binding  string
	}
	placed := map[kind]*rankmap.Placement{}
	ranksOn := map[int][]int{}
	if l.policy.Rankfile != nil {
		for rank := range p.Layout.Ranks() {
			ranksOn[rank.Host] = append(ranksOn[rank.Host], rank.Rank)
		}
	}
	var warnings, failures Causes
	p.Bindings = map[wire.HostID]*rankmap.Placement{}
	counts := p.Layout.Counts()
	for _, id := range p.Layout.Hosts() {
		h := l.Enlisted[id]
		k, held, ranks := kind{h.hardware, counts[id], h.Binding}, l.slots[h.ID], ranksOn[id]
		placement := placed[k]
		if placement == nil || held > 0 || ranks != nil {
			if ranks == nil {
				ranks = make([]int, held+k.ranks)
			}
			seats, err := rankmap.Place(h.policy(l.policy), *h.hardware, ranks)
			if err != nil {
				failures.Add(h, err.Error())
				continue
			}
			placement = &seats
			if held > 0 {
				seats.Bindings = l.leastHeld(h.ID, seats.Bindings, k.ranks)
			} else {
				placed[k] = placement
			}
		}
		p.Bindings[h.ID] = placement
		if placement.Warning != "" {
			warnings.Add(h, placement.Warning)
		}
	}
	p.Warnings = append(p.Warnings, warnings.Take()...)
	if messages := failures.Take(); messages != nil {
		return errors.New(messages[0])
	}
	return nil
}
