package check

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"net/netip"
	"slices"
	"strings"

	"gompiexec/launcher/wire"
	"gompiexec/machines"
)

// maxAllPairs is the most hosts of which every pair is tested.
const maxAllPairs = 32

// peersOf returns the hosts that one probes, by index. In a large job those are its neighbours, two
// that are a few racks away and the opposite one, so each host both calls and is called by five or six.
func peersOf(i, hosts int) (peers []int) {
	far := int(math.Sqrt(float64(hosts)))
	steps := []int{1, hosts - 1, far, hosts - far, hosts / 2, hosts - hosts/2}
	if hosts <= maxAllPairs {
		steps = nil
		for step := 1; step < hosts; step++ {
			steps = append(steps, step)
		}
	}
	for _, step := range steps {
		peers = append(peers, (i+step)%hosts)
	}
	slices.Sort(peers)
	return slices.Compact(peers)
}

// Survey is the probes of a job, by member.
type Survey struct {
	members []*Member
	Probes  []*wire.Probe
	calls   [][]link
	named   [][]*Member
}

// link is one call.
type link struct {
	from, to *Member
	network  netip.Prefix
}

// NewSurvey passes over the hosts that could not listen.
func NewSurvey(members []*Member) *Survey {
	s := &Survey{members: members}
	holders := holdersOf(members)
	for i, from := range members {
		probe, named := &wire.Probe{Names: []string{from.NetName}}, []*Member{from}
		var calls []link
		for _, peer := range peersOf(i, len(members)) {
			to := members[peer]
			probe.Names, named = append(probe.Names, to.NetName), append(named, to)
			for _, n := range routes(from, to) {
				if from.Port != 0 && to.Port != 0 && len(holders[n.Addr()]) == 1 {
					probe.Calls = append(probe.Calls, wire.Call{Host: to.ID, Address: netip.AddrPortFrom(n.Addr(), to.Port)})
					calls = append(calls, link{from, to, n.Masked()})
				}
			}
		}
		s.Probes, s.calls, s.named = append(s.Probes, probe), append(s.calls, calls), append(s.named, named)
	}
	return s
}

// routes returns a host's addresses on the subnets that a caller is on too. With none, the libraries
// take its first, through a router.
func routes(from, to *Member) (addresses []netip.Prefix) {
	for _, theirs := range to.Networks {
		if slices.ContainsFunc(from.Networks, func(ours wire.Network) bool { return ours.Prefix.Contains(theirs.Prefix.Addr()) }) {
			addresses = append(addresses, theirs.Prefix)
		}
	}
	if addresses == nil && to.Networks != nil {
		return []netip.Prefix{to.Networks[0].Prefix}
	}
	return addresses
}

// holdersOf returns who has each address that is in use. Hosts that share their interfaces count once.
func holdersOf(members []*Member) map[netip.Addr][]*Member {
	holders, seen := map[netip.Addr][]*Member{}, map[string]bool{}
	for _, m := range members {
		for _, n := range m.Networks {
			if !seen[m.Stack] {
				holders[n.Prefix.Addr()] = append(holders[n.Prefix.Addr()], m)
			}
		}
		seen[m.Stack] = true
	}
	return holders
}

// JudgeNetwork takes the answers by member, with nil for one that gave none.
func (r *Report) JudgeNetwork(s *Survey, answers []*wire.Probed) {
	r.judgeAddresses(s.members)
	r.judgeNames(s, answers)
	failures, networks, count := map[fault][]link{}, map[string]bool{}, 0
	for i, answer := range answers {
		for k := 0; answer != nil && k < len(s.calls[i]); k++ {
			call := s.calls[i][k]
			networks[call.network.String()], count = true, count+1
			if cause := answer.Failures[k]; cause != "" {
				failures[fault{call.network, cause}] = append(failures[fault{call.network, cause}], call)
			}
		}
	}
	for _, f := range slices.SortedFunc(maps.Keys(failures), func(a, b fault) int { return cmp.Or(a.network.Compare(b.network), cmp.Compare(a.cause, b.cause)) }) {
		r.blame(f, failures[f])
	}
	pairs := "all pairs of hosts"
	if len(s.members) > maxAllPairs {
		pairs = "each host and five or six others"
	}
	if names := slices.Sorted(maps.Keys(networks)); count > 0 {
		r.Pass("network", fmt.Sprintf("%s reach each other by TCP, on %s", pairs, strings.Join(names[:min(len(names), 4)], ", ")))
	}
}

type fault struct {
	network netip.Prefix
	cause   string
}

// blame explains failed calls by as few hosts as it can, the one with the most first.
func (r *Report) blame(f fault, failed []link) {
	const fix = "\nhint: let the hosts reach each other's TCP ports (firewall-cmd, ufw, routes), or choose another network with -iface"
	type end struct {
		host    *Member
		calling bool
	}
	var ends []end
	links := map[end][]link{}
	for _, l := range failed {
		for _, e := range []end{{l.to, false}, {l.from, true}} {
			if links[e] == nil {
				ends = append(ends, e)
			}
			links[e] = append(links[e], l)
		}
	}
	slices.SortStableFunc(ends, func(a, b end) int {
		return cmp.Or(len(links[b])-len(links[a]), cmp.Compare(fmt.Sprint(a.calling), fmt.Sprint(b.calling)))
	})
	explained := map[link]bool{}
	for _, e := range ends {
		var others []string
		for _, l := range links[e] {
			if !explained[l] {
				explained[l], others = true, append(others, map[bool]*Member{true: l.to, false: l.from}[e.calling].Name)
			}
		}
		verb, who := "cannot be reached from", machines.Fold(others)
		if e.calling {
			verb = "cannot reach"
		}
		if len(others) > 3 {
			who = "the others" // so that hosts with one fault make one line
		}
		if others != nil {
			r.Add("network", Failure, fmt.Sprintf("it %s %s on %v: %s%s", verb, who, f.network, f.cause, fix), e.host.Name)
		}
	}
}

func (r *Report) judgeAddresses(members []*Member) {
	holders := holdersOf(members)
	for _, address := range slices.SortedFunc(maps.Keys(holders), netip.Addr.Compare) {
		for _, m := range holders[address] {
			if len(holders[address]) > 1 {
				r.Add("addresses", Failure, fmt.Sprintf("each has the address %v, and the MPI library would use it\nhint: give each its own, or choose another network with -iface", address), m.Name)
			}
		}
	}
	text := "each host has its own"
	var avoided []string
	for _, m := range members {
		avoided = append(avoided, m.Avoided...)
	}
	if avoided != nil {
		slices.Sort(avoided)
		text += ", but for " + strings.Join(slices.Compact(avoided), ", ") + ", which the MPI library is kept from"
	}
	r.Pass("addresses", text)
}

// judgeNames has only warnings, as most libraries exchange addresses. It passes over a name that no
// other host knows, which may be an alias of ssh's.
func (r *Report) judgeNames(s *Survey, answers []*wire.Probed) {
	const fix = "\nhint: correct /etc/hosts or the name service there; MPICH's ch3 and Gloo go by names"
	isKnown := map[*Member]bool{}
	each := func(visit func(asker, named *Member, found []netip.Addr)) {
		for i, answer := range answers {
			for k := 0; answer != nil && len(s.members) > 1 && k < len(s.named[i]); k++ {
				visit(s.members[i], s.named[i][k], answer.Addresses[k])
			}
		}
	}
	each(func(asker, named *Member, found []netip.Addr) {
		isKnown[named] = isKnown[named] || asker != named && found != nil
	})
	each(func(asker, named *Member, found []netip.Addr) {
		found = slices.DeleteFunc(slices.Clone(found), func(a netip.Addr) bool { return !a.Is4() })
		switch isRight := slices.ContainsFunc(found, func(a netip.Addr) bool { return slices.Contains(named.Own, a) }); {
		case len(found) > 0 && found[0].IsLoopback() && asker == named:
			r.Add("names", Warning, "its own name resolves to loopback"+fix, asker.Name)
		case len(found) > 0 && !isRight && asker.Stack != named.Stack:
			r.Add("names", Warning, fmt.Sprintf("%s resolves to %v there, which is not that host's address%s", named.NetName, found[0], fix), asker.Name)
		}
	})
	each(func(asker, named *Member, found []netip.Addr) {
		if len(found) == 0 && isKnown[named] {
			r.Add("names", Warning, named.NetName+" does not resolve there"+fix, asker.Name)
		}
	})
	if len(s.members) > 1 {
		r.Pass("names", "none resolves wrongly")
	}
}
