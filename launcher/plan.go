package launcher

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"gompiexec/launcher/wire"
	"gompiexec/pmi"
	"gompiexec/rankmap"
	"gompiexec/topology"
)

// launch is a world on its way to being started: first its hosts are reached,
// then it is planned.
type launch struct {
	*roster
	policy   rankmap.Policy
	lists    []rankmap.List
	sizes    []rankmap.Command
	commands []wire.Command
	call     *pmi.Call // the spawn that asks for it, if any

	allLists []rankmap.List      // before wanted left out hosts, for spawns to use
	assigned *rankmap.Assignment // if that needs no hardware
}

// plan is where a world's ranks run. Hosts have the roster's numbers.
type plan struct {
	layout   rankmap.Layout
	commands []wire.Command
	slots    int
	// bindings is by host. Without it, agents do the default placement.
	bindings map[int]*rankmap.Placement
	warnings []string
}

func (r *roster) firstLaunch() (*launch, error) {
	lists, sizes, err := r.commandLists()
	if err != nil {
		return nil, err
	}
	l := &launch{roster: r, policy: r.request.Policy, lists: lists, allLists: slices.Clone(lists), sizes: sizes}
	for _, c := range r.request.Commands {
		l.commands = append(l.commands, c.Command)
	}
	if multi := r.request.MultiProg; multi != nil && sizes[0].Ranks == 0 && lists[0].Implied && l.policy.PerHost == 0 {
		sizes[0].Ranks = multi.Ranks()
	}
	return l, nil
}

func (l *launch) assignsByHardware() bool {
	return l.policy.AssignsByHardware() || l.request.OpenMPI && slices.ContainsFunc(l.hosts, func(h *host) bool { return h.slotsAreCores })
}

// wanted returns the hosts that have to answer before the launch can be planned.
func (l *launch) wanted() (hosts []*host, err error) {
	if !l.assignsByHardware() {
		assignment, err := l.assign()
		l.assigned = &assignment
		for _, id := range assignment.Layout.Hosts() {
			hosts = append(hosts, l.hosts[id])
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
			if inList[e.Host] = true; !seen[e.Host] {
				seen[e.Host], hosts = true, append(hosts, l.hosts[e.Host])
			}
			return false
		})
	}
	return hosts, nil
}

func (l *launch) assign() (rankmap.Assignment, error) {
	request := rankmap.Request{Policy: &l.policy, Lists: l.lists, Commands: l.sizes}
	if l.assignsByHardware() {
		request.Hardware = make([]*topology.Topology, len(l.hosts))
		for _, list := range l.lists {
			for i, entry := range list.Entries {
				h := l.hosts[entry.Host]
				if request.Hardware[h.id] = h.hardware.Topology; h.slotsAreCores && l.call == nil {
					list.Entries[i].Slots = max(1, l.policy.CPUs(h.hardware.Topology)/max(1, l.policy.CPUsPerRank))
				}
			}
		}
	}
	return rankmap.Assign(request)
}

// plan needs the hardware of every wanted host, if place is set.
func (l *launch) plan(place bool) (*plan, error) {
	assignment := l.assigned
	if assignment == nil {
		late, err := l.assign()
		if assignment = &late; err != nil {
			return nil, err
		}
	}
	p := &plan{layout: assignment.Layout, commands: l.commands, slots: assignment.Slots, warnings: assignment.Warnings}
	if slices.ContainsFunc(l.hosts, func(h *host) bool { return h.twin != nil }) {
		same := make([]int, len(l.hosts))
		for i, h := range l.hosts {
			same[i] = cmp.Or(h.twin, h).id
		}
		p.layout = p.layout.Renumber(same)
	}
	if multi := l.request.MultiProg; multi != nil && l.call == nil {
		var err error
		if p.layout, p.commands, err = multi.Apply(p.layout, l.commands[0]); err != nil {
			return nil, err
		}
	}
	if rank, size := l.request.InputRank, p.layout.Size(); rank >= size && l.call == nil {
		return nil, fmt.Errorf("--stdin names rank %d, but the job has ranks 0 to %d", rank, size-1)
	}
	if !place {
		return p, nil
	}
	if l.request.OpenMPI {
		l.policy.DefaultAsOpenMPI(p.layout.Size(), l.request.MapIsGiven)
	}
	return p, l.place(p)
}

// place does the work once for each kind of host and number of ranks.
func (l *launch) place(p *plan) error {
	type kind struct {
		hardware    *rankmap.Host
		live, ranks int
		binding     string
	}
	placed := map[kind]*rankmap.Placement{}
	ranksOn := map[int][]int{}
	if l.policy.Rankfile != nil {
		for rank := range p.layout.Ranks() {
			ranksOn[rank.Host] = append(ranksOn[rank.Host], rank.Rank)
		}
	}
	var warnings, failures grievances
	p.bindings = map[int]*rankmap.Placement{}
	counts := p.layout.Counts()
	for _, id := range p.layout.Hosts() {
		h := l.hosts[id]
		k := kind{h.hardware, h.live, counts[id], h.Binding}
		if placed[k] == nil || ranksOn[id] != nil {
			// Spawned ranks take the seats after those of the ranks that are there.
			ranks := ranksOn[id]
			if ranks == nil {
				ranks = make([]int, k.live+k.ranks)
			}
			placement, err := rankmap.Place(h.policy(l.policy), *h.hardware, ranks)
			if err != nil {
				failures.add(h, err.Error())
				continue
			}
			placement.Bindings = placement.Bindings[k.live:]
			placed[k] = &placement
		}
		if p.bindings[id] = placed[k]; placed[k].Warning != "" {
			warnings.add(h, placed[k].Warning)
		}
	}
	p.warnings = append(p.warnings, warnings.take()...)
	if messages := failures.take(); messages != nil {
		return errors.New(messages[0])
	}
	return nil
}

// hardwareTable gives like hosts one description, so that they are placed once.
type hardwareTable struct {
	captured *topology.Topology // stands for every host's, if not nil
	known    map[string]*rankmap.Host
	env      map[string]string // the device variables that ranks get from us
}

func (r *roster) newHardwareTable(devices bool, forwarded []string) (*hardwareTable, error) {
	t := &hardwareTable{known: map[string]*rankmap.Host{}, env: map[string]string{}}
	for _, variable := range slices.Concat(forwarded, r.request.Env, r.request.Commands[0].Env) {
		if name, value, _ := strings.Cut(variable, "="); slices.Contains(rankmap.DeviceVariables(), name) {
			t.env[name] = value
		}
	}
	if root := r.request.TopologyRoot; root != "" {
		if _, err := os.Stat(root); err != nil {
			return nil, fmt.Errorf("--topology-root: %w", err)
		}
		var err error
		if t.captured, err = topology.Read(root); err != nil {
			return nil, fmt.Errorf("--topology-root: %w\nhint: it takes a directory that holds a copy of /sys", err)
		}
		if devices {
			t.captured.ReadDevices(root)
		}
	}
	return t, nil
}

// describe takes what a host said of itself.
func (t *hardwareTable) describe(h *host, said rankmap.Host) {
	hardware := *said.Topology
	if t.captured != nil {
		hardware = *t.captured
		hardware.Allowed = hardware.Online.And(said.Topology.Allowed)
	}
	if h.share != nil {
		hardware.Allowed = h.share(&hardware)
	}
	env := maps.Clone(t.env)
	for name, value := range said.Env {
		if _, ours := env[name]; !ours {
			env[name] = value
		}
	}
	key := fmt.Sprint(hardware, env)
	if t.known[key] == nil {
		t.known[key] = &rankmap.Host{Topology: &hardware, Env: env}
	}
	h.hardware = t.known[key]
}
