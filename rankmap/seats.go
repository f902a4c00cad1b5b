package rankmap

import (
	"cmp"
	"fmt"
	"slices"

	"gompiexec/topology"
)

// mapped is where one rank was mapped: the nth rank of a locale.
type mapped struct {
	locale *locale
	nth    int
}

// seat wraps round when a locale has more ranks than seats.
func (m mapped) seat() topology.Set { return m.locale.seats[m.nth%len(m.locale.seats)] }

func (m mapped) sharesSeat() bool { return m.nth >= len(m.locale.seats) }

// mapRanks maps n ranks to the locales, in mapping order.
func (p *Policy) mapRanks(locales []locale, n int) []mapped {
	ranks := make([]mapped, 0, n)
	counts := make([]int, len(locales))
	take := func(i, many int) {
		for ; many > 0 && len(ranks) < n; many-- {
			ranks = append(ranks, mapped{&locales[i], counts[i]})
			counts[i]++
		}
	}
	// No locale is used beyond its seats until all are full.
	for layer := 1; len(ranks) < n; layer++ {
		for open := true; open && len(ranks) < n; {
			open = false
			for i, l := range locales {
				free := layer*len(l.seats) - counts[i]
				switch {
				case p.PerObject > 0:
					take(i, p.PerObject)
				case p.Device != "":
					take(i, free)
				default:
					take(i, min(1, free))
					open = open || free > 1
				}
			}
		}
	}
	if p.Span && p.Device == "" {
		many := slices.Clone(counts)
		clear(counts)
		ranks = ranks[:0]
		for i := range locales {
			take(i, many[i])
		}
	}
	return ranks
}

// checkSharing refuses ranks that share a seat where the user did not mean it.
func (h hardware) checkSharing(locales []locale, ranks []mapped) error {
	p := h.policy
	if !p.promisesCPUs() && p.Oversubscribe != Refuse || !slices.ContainsFunc(ranks, mapped.sharesSeat) {
		return nil
	}
	level, width := p.seatSize()
	fit := seatCount(locales)
	if len(ranks) <= fit {
		return fmt.Errorf("%d ranks of %d %ss each do not fit in one %s\nhint: use fewer ranks or CPUs per rank, or add --oversubscribe",
			p.PerObject, width, level, p.MapTo)
	}
	return fmt.Errorf("%d ranks need %d %ss, but this job may use %d, with room for %d ranks\nhint: use at most %d ranks per host, or add --oversubscribe",
		len(ranks), len(ranks)*width, level, len(h.objects(level)), fit, fit)
}

// rankOrder sorts mapped ranks into rank order. It returns how many ranks are
// in each round over the objects that the policy ranks by.
func (h hardware) rankOrder(ranks []mapped) (rounds []int) {
	level := h.policy.rankLevel()
	if level == 0 {
		return ones(len(ranks))
	}
	type position struct {
		mapped
		object, round int
	}
	objects := h.objects(level)
	seen := map[int]int{}
	positions := make([]position, len(ranks))
	for i, rank := range ranks {
		object := slices.IndexFunc(objects, rank.seat().Meets)
		round := seen[object]
		seen[object]++
		positions[i] = position{rank, object, round}
		if round == len(rounds) {
			rounds = append(rounds, 0)
		}
		rounds[round]++
	}
	slices.SortFunc(positions, func(a, b position) int {
		byRound, byObject := cmp.Compare(a.round, b.round), cmp.Compare(a.object, b.object)
		if h.policy.Ranking.Fill {
			return cmp.Or(byObject, byRound)
		}
		return cmp.Or(byRound, byObject)
	})
	for i := range ranks {
		ranks[i] = positions[i].mapped
	}
	return rounds
}

func rankingRounds(p *Policy, t *topology.Topology, n int) []int {
	h := newHardware(p, t)
	locales, _, _ := h.locales() // the dealer has reported any error
	return h.rankOrder(p.mapRanks(locales, n))
}
