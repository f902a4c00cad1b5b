package plan

import (
	"slices"

	"gompiexec/launcher/cmdline"
	"gompiexec/machines"
)

// Replacements gives a spare for each host that an earlier attempt has lost, by its key. A spare
// takes over its host's lines, so every rank keeps its number.
type Replacements struct {
	spares map[machines.Host]machines.Host
	taken  map[machines.Host]bool // those that have been lost, and the spares
}

// Replace takes a host that may itself have been a spare.
func (r *Replacements) Replace(lost, spare machines.Host) {
	if r.spares == nil {
		r.spares, r.taken = map[machines.Host]machines.Host{}, map[machines.Host]bool{}
	}
	original := lost.Key()
	for key, earlier := range r.spares {
		if earlier.Key() == original {
			original = key
		}
	}
	r.spares[original], r.taken[lost.Key()], r.taken[spare.Key()] = spare, true, true
}

// IsTaken reports whether a host has been lost, or has replaced one.
func (r *Replacements) IsTaken(h machines.Host) bool { return r.taken[h.Key()] }

func (r *Replacements) apply(hosts machines.List) (replaced machines.List) {
	if r.spares == nil {
		return hosts
	}
	for _, h := range hosts {
		if spare, isLost := r.spares[h.Key()]; isLost {
			h.Name, h.Login, h.Port, h.NetName, h.Binding = spare.Name, spare.Login, spare.Port, spare.NetName, spare.Binding
		} else if r.IsTaken(h) {
			continue
		}
		replaced = append(replaced, h)
	}
	return replaced
}

// RanksOn returns how many the first launch has put on a host.
func (p *Planner) RanksOn(h *Host) int {
	if p.firstRanks == nil { // it has not been planned
		return 1
	}
	if int(h.ID) >= len(p.firstRanks) {
		return 0
	}
	return p.firstRanks[h.ID]
}

// Spare returns a host that the first launch has not used, and has slots for so many ranks. It may be of
// the job's lists, the machines file or the allocation.
func (p *Planner) Spare(ranks int) (spare machines.Host, found bool) {
	if slices.ContainsFunc(p.request.Commands, func(c cmdline.Command) bool { return c.Arch != "" }) {
		return spare, false // we cannot tell which kind it is
	}
	all := slices.Concat(p.mentioned, p.Machines, p.allocated())
	slots := map[machines.Host]int{}
	for _, list := range []machines.List{p.mentioned, p.Machines, p.allocated()} {
		inList := map[machines.Host]int{}
		for _, h := range list {
			inList[h.Key()] += h.Slots
			slots[h.Key()] = max(slots[h.Key()], inList[h.Key()])
		}
	}
	for _, h := range p.withoutThisHost(all) {
		known := p.byKey[h.Key()]
		isUsed := known != nil && known.enlisted && (known.Lost || known.twin != nil || p.RanksOn(known) > 0)
		if !isUsed && !p.IsTaken(h) && h.Name[0] != '+' && (slots[h.Key()] >= ranks || !h.Counted && h.Slots > 0) {
			return h, true
		}
	}
	return spare, false
}
