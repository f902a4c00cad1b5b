package rankmap

import (
	"cmp"
	"fmt"
	"slices"
)

// dealer deals the ranks of one policy to the hosts of one list.
type dealer struct {
	*hostList
	policy *Policy
	layout Layout
	left   int // ranks still to deal
}

// turn is so many ranks for a host.
type turn struct {
	host  *hostSlots
	ranks int
}

// defaultSize is the size of a command that fills what is left of the list.
func (d *dealer) defaultSize() int {
	switch d.policy.Spread {
	case OnePerEntry:
		return len(d.entries) - d.dealt
	case ListedHosts:
		return d.policy.HostOrder.Size() - d.dealt
	default:
		return d.sum(func(h *hostSlots) int { return min(h.room, h.fits) })
	}
}

func (d *dealer) dealAndCheck(ranks int) (layout Layout, warning string, err error) {
	if d.policy.hasOwnCount() {
		d.passOverFull(ranks)
	}
	if layout, err = d.deal(ranks); err == nil {
		warning, err = d.checkSlots(d.dealt + ranks)
	}
	d.finish(ranks)
	return layout, warning, err
}

// passOverFull starts a command where the last one stopped, if the hosts from there on take it all.
func (d *dealer) passOverFull(ranks int) {
	first := slices.IndexFunc(d.hosts, func(h *hostSlots) bool { return !h.full })
	for _, h := range d.hosts[max(first, 0):] {
		ranks -= h.room
	}
	if first > 0 && ranks <= 0 {
		d.hostList = &hostList{implied: d.implied, entries: d.entries, hosts: d.hosts[first:], shared: d.shared}
	}
}

func (d *dealer) sum(of func(*hostSlots) int) int {
	sum := 0
	for _, host := range d.hosts {
		sum += of(host)
	}
	return sum
}

func (d *dealer) deal(ranks int) (Layout, error) {
	d.left = ranks
	p := d.policy
	room := func(h *hostSlots) int { return h.room }
	one := func(*hostSlots) int { return 1 }
	fits := func(h *hostSlots) int { return h.fits }
	switch {
	case p.Spread == ListedHosts:
		turns := make([]turn, len(p.HostOrder))
		for i, run := range p.HostOrder {
			if run.Host >= len(d.hosts) {
				return nil, fmt.Errorf("the rank map names host %d, but there are only hosts 0 to %d", run.Host, len(d.hosts)-1)
			}
			turns[i] = turn{d.hosts[run.Host], run.Count}
		}
		d.goOn(turns)
	case p.Spread == OnePerEntry:
		turns := slices.Clone(d.entries)
		for i := range turns {
			turns[i].ranks = 1
		}
		d.goOn(turns)
	case p.PerObject > 0:
		if err := d.dealPerObject(); err != nil {
			return nil, err
		}
	case p.Span:
		d.dealEvenly()
	case p.Device != "":
		d.rounds(d.turns(room), room)
		d.rounds(d.turns(one), unlimited)
		d.gather()
	case p.Spread == CycleHosts:
		plane := d.turns(func(*hostSlots) int { return max(1, p.Plane) })
		d.rounds(plane, d.statedRoom)
		d.rounds(plane, fits)
		d.rounds(plane, unlimited)
	case p.PerHost > 0:
		d.rounds(d.turns(room), unlimited)
	default:
		d.rounds(d.freeEntries(), func(h *hostSlots) int { return min(h.room, h.fits) })
		d.rounds(d.entries, fits)
		d.rounds(d.entries, unlimited)
	}
	if d.left > 0 {
		return nil, fmt.Errorf("%d ranks do not fit: max_slots allows %d\nhint: add hosts, or raise max_slots", ranks, ranks-d.left)
	}
	return d.layout, nil
}

// goOn follows a fixed order of hosts, from where earlier commands stopped.
func (d *dealer) goOn(turns []turn) {
	skip := d.dealt
	for i := 0; skip > 0 && i < len(turns); i++ {
		passed := min(skip, turns[i].ranks)
		skip -= passed
		turns[i].ranks -= passed
		turns = append(turns, turn{turns[i].host, passed})
	}
	d.rounds(turns, unlimited)
}

func (d *dealer) dealPerObject() error {
	p, ranks := d.policy, d.left
	room := func(h *hostSlots) int { return h.room }
	pattern := func(h *hostSlots) int { return h.objects * p.PerObject }
	if most := d.sum(pattern); ranks > most && p.Oversubscribe != Allow {
		return fmt.Errorf("%d ranks do not fit: %d for each %s make %d\nhint: use -n %d, add hosts, or add --oversubscribe",
			ranks, p.PerObject, p.MapTo, most, most)
	}
	d.rounds(d.turns(room), room)
	d.rounds(d.turns(pattern), pattern)
	d.rounds(d.turns(pattern), unlimited)
	d.gather()
	return nil
}

// dealEvenly gives every object of every host an equal number, extras first.
// For a distance mapping, the objects are the hosts.
func (d *dealer) dealEvenly() {
	turns := d.turns(func(h *hostSlots) int {
		if d.policy.Device != "" {
			return 1
		}
		return h.objects
	})
	d.rounds(turns, d.statedRoom)
	d.rounds(turns, unlimited)
	d.gather()
}

// statedRoom is no limit for a host whose one slot is merely assumed.
func (d *dealer) statedRoom(h *hostSlots) int {
	if h.counted || h.slots > 1 || d.policy.PerHost > 0 || d.policy.Device != "" {
		return min(h.room, h.fits)
	}
	return h.fits
}

func unlimited(*hostSlots) int { return MaxRanks }

func (d *dealer) turns(ranks func(*hostSlots) int) []turn {
	turns := make([]turn, len(d.hosts))
	for i, host := range d.hosts {
		turns[i] = turn{host, ranks(host)}
	}
	return turns
}

// rounds goes through the turns again and again, until the ranks are dealt or
// every host has reached the limit or its max_slots.
func (d *dealer) rounds(turns []turn, limit func(*hostSlots) int) {
	turns = slices.Clone(turns)
	for d.left > 0 && len(turns) > 0 {
		turns = slices.DeleteFunc(turns, func(t turn) bool {
			free := min(limit(t.host), cmp.Or(t.host.maxSlots, MaxRanks)-t.host.taken) - t.host.used
			n := max(0, min(t.ranks, free, d.left))
			d.layout = d.layout.Append(Run{Host: t.host.id, Count: n})
			t.host.used += n
			d.left -= n
			return n == 0
		})
	}
}

// gather numbers the ranks of each host in a row.
func (d *dealer) gather() {
	d.layout = d.layout[:0]
	for _, host := range d.hosts {
		d.layout = d.layout.Append(Run{Host: host.id, Count: host.used})
	}
}

// checkSlots refuses or warns of a job that gave a host more than its slots.
func (d *dealer) checkSlots(ranks int) (warning string, err error) {
	p := d.policy
	slots := func(h *hostSlots) int { return cmp.Or(p.PerHost, h.slots) }
	over := func(h *hostSlots) bool { return h.used > 0 && h.used > cmp.Or(p.PerHost, h.slots-h.taken) }
	if d.implied || !slices.ContainsFunc(d.hosts, over) {
		return "", nil
	}
	problem := fmt.Sprintf("%d ranks on %d slots", ranks, d.sum(slots))
	if ranks <= d.sum(slots) {
		problem = "a host gets more ranks than it has slots"
	}
	stated := slices.ContainsFunc(d.hosts, func(h *hostSlots) bool { return h.counted && over(h) })
	switch {
	case p.Oversubscribe == Refuse:
		return "", fmt.Errorf("%s, and oversubscription is refused\nhint: use fewer ranks, add hosts, or allow it with --oversubscribe", problem)
	case p.Oversubscribe == Warn && stated && p.PerHost == 0 && (p.Spread == FillSlots || p.Spread == CycleHosts):
		return problem + ": hosts are oversubscribed (--oversubscribe says that this is meant)", nil
	}
	return "", nil
}

func ones(n int) []int { return slices.Repeat([]int{1}, n) }
