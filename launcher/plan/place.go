package plan

import (
	"errors"
	"fmt"

	"gompiexec/launcher/wire"
	"gompiexec/rankmap"
)

// stretch is ranks in a row on one host, with one policy.
type stretch struct {
	policy *rankmap.Policy
	count  int
}

// policyOf returns a function from a command of the plan to its policy.
func (l *Launch) policyOf(p *Plan) func(app int) *rankmap.Policy {
	completed := map[*rankmap.Policy]*rankmap.Policy{}
	return func(app int) *rankmap.Policy {
		given := p.policy(app)
		if completed[given] == nil {
			completed[given] = new(*given)
			if l.request.OpenMPI {
				completed[given].DefaultAsOpenMPI(p.Layout.Size())
			}
		}
		return completed[given]
	}
}

// place does the work once for each kind of idle host and mix of ranks.
func (l *Launch) place(p *Plan) error {
	type kind struct {
		hardware       *rankmap.Host
		ranks, binding string
	}
	stretches, policyOf := map[int][]stretch{}, l.policyOf(p)
	for _, run := range p.Layout {
		own, policy := stretches[run.Host], policyOf(run.App)
		if len(own) == 0 || own[len(own)-1].policy != policy {
			own = append(own, stretch{policy: policy})
			stretches[run.Host] = own
		}
		own[len(own)-1].count += run.Count
	}
	numbers := map[int][]int{}
	if policyOf(0).Rankfile != nil {
		for rank := range p.Layout.Ranks() {
			numbers[rank.Host] = append(numbers[rank.Host], rank.Rank)
		}
	}

	var warnings, failures Causes
	placed := map[kind]*rankmap.Placement{}
	p.Bindings = map[wire.HostID]*rankmap.Placement{}
	for _, id := range p.Layout.Hosts() {
		h := l.Enlisted[id]
		host := *h.hardware
		host.Held = l.bindingsOn(h.ID)
		k := kind{h.hardware, fmt.Sprint(stretches[id], numbers[id]), h.Binding}
		placement := placed[k]
		if placement == nil || host.Held != nil {
			made, err := rankmap.Place(host, h.members(stretches[id], numbers[id]))
			if err != nil {
				failures.Add(h, err.Error())
				continue
			}
			placement = &made
		}
		if host.Held == nil {
			placed[k] = placement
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

func (h *Host) members(stretches []stretch, numbers []int) (members []rankmap.Member) {
	for _, s := range stretches {
		members = append(members, rankmap.Alike(h.policy(s.policy), s.count)...)
	}
	for i, number := range numbers {
		members[i].Rank = number
	}
	return members
}
