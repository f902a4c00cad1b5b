package rankmap

import (
	"cmp"
	"slices"

	"gompiexec/topology"
)

// hostList is the hosts of a list, as commands use them up.
type hostList struct {
	implied bool
	entries []turn       // each mention with a slot
	hosts   []*hostSlots // each host with a slot, in order of first mention
	*shared
}

// shared outlasts a dealer that sees only some of the hosts.
type shared struct {
	dealt     int  // ranks of earlier dealers
	wantsRoom bool // some command's policy does
}

type hostSlots struct {
	id       int
	slots    int // the sum over its mentions
	counted  bool
	maxSlots int

	// What earlier dealers have left.
	taken       int  // ranks
	busyThreads int  // hardware threads of their seats
	full        bool // for the policy of the last

	// For the present dealer.
	objects     int // how many of Policy.MapTo it has
	room        int // ranks that it takes before the command wraps round
	fits        int // ranks that find CPUs of their own
	seatThreads int
	used        int
}

func (r *Request) newHostList(list List, apps []int) (*hostList, error) {
	l := &hostList{implied: list.Implied, shared: &shared{}}
	l.wantsRoom = slices.ContainsFunc(apps, func(app int) bool { return r.Commands[app].Policy.WantsRoom() })
	byID := make(map[int]*hostSlots, len(list.Entries))
	for _, entry := range list.Entries {
		if entry.Slots == 0 {
			continue
		}
		host := byID[entry.Host]
		if host == nil {
			host = &hostSlots{id: entry.Host}
			byID[entry.Host] = host
			l.hosts = append(l.hosts, host)
		}
		host.slots += entry.Slots
		host.maxSlots += entry.MaxSlots
		host.counted = host.counted || entry.Counted
		host.busyThreads = entry.BusyThreads
		l.entries = append(l.entries, turn{host, entry.Slots})
	}
	if len(l.hosts) == 0 {
		return nil, errNoHosts
	}
	return l, nil
}

func (r *Request) newDealer(list *hostList, p *Policy) (*dealer, error) {
	d := &dealer{hostList: list, policy: p}
	measured := map[*topology.Topology][]locale{}
	for _, host := range d.hosts {
		host.objects, host.room, host.fits, host.seatThreads = 1, cmp.Or(p.PerHost, max(0, host.slots-host.taken)), MaxRanks, 0
		if !p.AssignsByHardware() && (!d.wantsRoom || r.Hardware == nil || p.Bind.To == Nothing) {
			continue
		}
		h := newHardware(p, r.Hardware[host.id])
		if measured[h.topology] == nil {
			locales, _, err := h.locales()
			if err != nil && p.AssignsByHardware() {
				return nil, err
			}
			measured[h.topology] = locales
		}
		d.measure(host, h, measured[h.topology])
	}
	return d, nil
}

// measure sets a host's room by its hardware. With no locales, no rank fits there.
func (d *dealer) measure(host *hostSlots, h hardware, locales []locale) {
	p := d.policy
	if locales == nil {
		host.fits = 0
		return
	}
	host.objects, host.seatThreads = len(locales), locales[0].seats[0].Len()
	if d.wantsRoom && !p.hasOwnCount() && p.Device == "" {
		host.fits = min(seatCount(locales), max(0, h.usable.Len()-host.busyThreads)/host.seatThreads)
	}
	var pattern int
	switch {
	case p.PerObject > 0:
		pattern = p.PerObject * len(locales)
	case p.Device != "":
		pattern = seatCount(locales)
	default:
		return
	}
	if !host.counted && p.PerHost == 0 {
		host.slots, host.room = len(h.objects(p.cpuLevel())), pattern
	}
	host.room = min(host.room, pattern)
}

// freeEntries returns the entries, less the slots that earlier commands have taken.
func (d *dealer) freeEntries() []turn {
	free, passed := slices.Clone(d.entries), map[*hostSlots]int{}
	for i, entry := range free {
		taken := min(entry.ranks, entry.host.taken-passed[entry.host])
		free[i].ranks -= taken
		passed[entry.host] += taken
	}
	return free
}

// finish leaves the hosts for the next dealer.
func (d *dealer) finish(ranks int) {
	d.dealt += ranks
	for _, h := range d.hosts {
		h.full = h.used >= min(h.room, h.fits)
		h.taken, h.busyThreads, h.used = h.taken+h.used, h.busyThreads+h.used*h.seatThreads, 0
	}
}
