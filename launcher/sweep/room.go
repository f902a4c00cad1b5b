// Package sweep has the parts of --sweep that start no job: who runs next and where (room.go), and
// the log of those that have ended (log.go).
package sweep

import (
	"slices"

	"gompiexec/fairshare"
)

// Need is what a job takes.
type Need struct {
	Ranks, SlotsPerRank, GPUsPerRank int
	PerHost                          int // 0 for any number
}

// Part is what a job has of one host, by number.
type Part struct {
	Host, Ranks int
	Slots, GPUs []int
}

// Room is the slots and GPUs of the hosts.
type Room struct {
	all, free []Part
}

// Add takes the next host.
func (r *Room) Add(slots, gpus int) {
	numbers := func(count int) (list []int) {
		for n := range count {
			list = append(list, n)
		}
		return list
	}
	r.all = append(r.all, Part{Slots: numbers(slots), GPUs: numbers(gpus)})
	r.free = append(r.free, Part{Slots: numbers(slots), GPUs: numbers(gpus)})
}

// Lose takes a host away for good.
func (r *Room) Lose(host int) { r.all[host], r.free[host] = Part{}, Part{} }

// ranksIn returns how many of a job's ranks each host has room for.
func ranksIn(hosts []Part, n Need) []int {
	room := make([]int, len(hosts))
	for i, h := range hosts {
		room[i] = len(h.Slots) / n.SlotsPerRank
		if n.GPUsPerRank > 0 {
			room[i] = min(room[i], len(h.GPUs)/n.GPUsPerRank)
		}
	}
	return room
}

// Most returns how many of a job's ranks the hosts could hold if they were idle.
func (r *Room) Most(n Need) (ranks int) {
	for _, room := range ranksIn(r.all, n) {
		ranks += room
	}
	return ranks
}

// CanHold reports whether the hosts could run a job if they were idle.
func (r *Room) CanHold(n Need) bool {
	return fairshare.Pack(ranksIn(r.all, n), n.Ranks, n.PerHost) != nil
}

// Next returns which of the waiting jobs is to start now, with its parts, or -1. If the first does not
// fit, it is promised the hosts that it will get, and others may use only the rest. So it cannot starve.
func (r *Room) Next(waiting []Need) (index int, parts []Part) {
	var promised []int
	tried := map[Need]bool{}
	for i, n := range waiting {
		if tried[n] {
			continue
		}
		tried[n] = true
		room := ranksIn(r.free, n)
		for host, ranks := range promised {
			if ranks > 0 {
				room[host] = 0
			}
		}
		if counts := fairshare.Pack(room, n.Ranks, n.PerHost); counts != nil {
			return i, r.take(n, counts)
		}
		if i == 0 {
			promised = fairshare.Pack(ranksIn(r.all, n), n.Ranks, n.PerHost)
		}
	}
	return -1, nil
}

// TakeBeside passes the waiting jobs, and returns parts of other hosts than a job has, or nil.
func (r *Room) TakeBeside(held []Part, n Need) []Part {
	room := ranksIn(r.free, n)
	for _, p := range held {
		room[p.Host] = 0
	}
	return r.take(n, fairshare.Pack(room, n.Ranks, n.PerHost))
}

func (r *Room) take(n Need, counts []int) (parts []Part) {
	cut := func(free *[]int, count int) (taken []int) {
		taken, *free = slices.Clone((*free)[:count]), (*free)[count:]
		return taken
	}
	for host, ranks := range counts {
		if free := &r.free[host]; ranks > 0 {
			parts = append(parts, Part{host, ranks, cut(&free.Slots, ranks*n.SlotsPerRank), cut(&free.GPUs, ranks*n.GPUsPerRank)})
		}
	}
	return parts
}

// GiveBack takes the parts of a job that has ended.
func (r *Room) GiveBack(parts []Part) {
	for _, p := range parts {
		if free := &r.free[p.Host]; r.all[p.Host].Slots != nil {
			free.Slots, free.GPUs = slices.Concat(free.Slots, p.Slots), slices.Concat(free.GPUs, p.GPUs)
			slices.Sort(free.Slots)
			slices.Sort(free.GPUs)
		}
	}
}
