package plan

import (
	"net/netip"
	"slices"

	"gompiexec/launcher/wire"
	"gompiexec/rankmap"
)

// DescribeWorld returns what a plan and its hosts decide of a world.
func (p *Planner) DescribeWorld(planned *Plan) *wire.World {
	w := &wire.World{Layout: planned.Layout, Commands: planned.Commands, Input: wire.InputRoute{Rank: wire.NoRank}}
	for _, h := range p.Enlisted {
		w.Hosts, w.Names = append(w.Hosts, h.Address()), append(w.Names, h.Label())
		if h.NetName != "" {
			w.NetNamed = append(w.NetNamed, h.ID)
		}
	}
	w.SharedAddresses = p.sharedAddresses()
	return w
}

// sharedAddresses returns those that several hosts have, each on an interface of its own.
func (p *Planner) sharedAddresses() (shared []netip.Addr) {
	holder := map[netip.Addr]string{}
	for _, h := range p.Enlisted {
		if h.Hello == nil {
			continue
		}
		for _, address := range h.Hello.Addresses {
			if other, held := holder[address]; held && other != h.Hello.Network {
				shared = append(shared, address)
			}
			holder[address] = h.Hello.Network
		}
	}
	slices.SortFunc(shared, netip.Addr.Compare)
	return slices.Compact(shared)
}

// DescribeTorch is for the first world.
func (p *Planner) DescribeTorch(layout rankmap.Layout) *wire.Torch {
	h := p.Enlisted[layout[0].Host]
	t := &wire.Torch{Address: h.store.Addr().String(), Port: h.store.Port(), Restarts: p.request.Restarts, PlansThreads: p.request.Policy.OpenMP}
	if h.NetName != "" && p.request.Interface == "" {
		t.Address = h.NetName
	}
	return t
}
