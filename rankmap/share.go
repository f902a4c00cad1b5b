package rankmap

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"gompiexec/topology"
)

// Commands with policies of their own, and the worlds of a job, may share a host. Each takes
// the CPUs that the others use least.

// Member is a rank of a host. Unless there is a rankfile, its number does not matter.
type Member struct {
	Policy *Policy
	Rank   int
}

// Alike returns so many ranks with one policy.
func Alike(p *Policy, count int) []Member { return slices.Repeat([]Member{{Policy: p}}, count) }

// group is the ranks whose policies say the same of CPUs.
type group struct {
	policy *Policy
	locals []int
}

// groupsOf puts first those that name their CPUs, and last those that take what is left.
func groupsOf(members []Member) (groups []*group) {
	byPolicy := map[*Policy]*group{}
	for local, m := range members {
		if byPolicy[m.Policy] == nil {
			i := slices.IndexFunc(groups, func(g *group) bool { return g.policy.samePlaces(m.Policy) })
			if i < 0 {
				i, groups = len(groups), append(groups, &group{policy: m.Policy})
			}
			byPolicy[m.Policy] = groups[i]
		}
		byPolicy[m.Policy].locals = append(byPolicy[m.Policy].locals, local)
	}
	turn := func(g *group) int {
		switch p := g.policy; {
		case p.namesCPUs():
			return 0
		case !p.CPUSet.Empty():
			return 1
		case p.takesWhatIsLeft():
			return 3
		}
		return 2
	}
	slices.SortStableFunc(groups, func(a, b *group) int { return turn(a) - turn(b) })
	return groups
}

func (p *Policy) samePlaces(other *Policy) bool {
	a, b := *p, *other
	a.Spread, a.Plane, a.PerHost, a.Memory, a.GPUsPerRank, a.NICsPerRank = b.Spread, b.Plane, b.PerHost, b.Memory, b.GPUsPerRank, b.NICsPerRank
	a.MapIsGiven = b.MapIsGiven
	return reflect.DeepEqual(a, b)
}

func (p *Policy) namesCPUs() bool { return p.Rankfile != nil || p.Bind.To == CPULists }

func (p *Policy) takesWhatIsLeft() bool {
	return p.Bind.To == Shares || p.Bind.To == Nothing || p.Bind.To == Automatic && !p.mapsToObjects() && p.CPUsPerRank == 0
}

// load is how much each CPU is used.
type load map[int]int

// seated is the load of a CPU that was meant for one rank. That outweighs any number of ranks
// that merely may run there.
const seated = MaxRanksPerHost + 1

func (l load) add(b Binding) {
	for cpu := range b.CPUs.All() {
		l[cpu]++
	}
	for cpu := range b.Seat.All() {
		l[cpu] += seated
	}
}

// leastUsed narrows the hardware to the least used CPUs that have a seat for each of so many
// ranks, or else as many seats as there are.
func (h hardware) leastUsed(l load, ranks int) (hardware, error) {
	p := h.policy
	if len(l) == 0 || p.namesCPUs() || p.Bind.To == Nothing {
		return h, nil
	}
	byLoad := map[int]topology.Set{}
	level, _ := p.seatSize()
	for _, unit := range h.objects(level) {
		most := 0
		for cpu := range unit.All() {
			most = max(most, l[cpu])
		}
		byLoad[most] = byLoad[most].Or(unit)
	}
	narrow := hardware{p, h.topology, nil}
	for _, most := range slices.Sorted(maps.Keys(byLoad)) {
		if most >= seated && p.promisesCPUs() {
			return h, fmt.Errorf("%d more ranks need %d %ss, which other ranks have taken\nhint: use fewer ranks or CPUs per rank, add hosts, or add --oversubscribe",
				ranks, ranks*p.CPUsPerRank, level)
		}
		narrow.usable = narrow.usable.Or(byLoad[most])
		if locales, _, err := narrow.locales(); err == nil && p.fits(locales) >= ranks {
			return narrow, nil
		}
	}
	return h, nil
}

// fits is how many ranks the locales take with no seat shared.
func (p *Policy) fits(locales []locale) (ranks int) {
	for _, l := range locales {
		ranks += min(len(l.seats), cmp.Or(p.PerObject, MaxRanks))
	}
	return ranks
}
