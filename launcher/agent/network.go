package agent

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"gompiexec/launcher/process"
	"gompiexec/launcher/wire"
	"gompiexec/topology"
)

// A netname or -iface chooses the interface for the ranks' traffic. Each host finds its own,
// and tells each library in that library's words.

// network is an interface of this host.
type network struct {
	name    string
	address netip.Addr
	rdma    topology.Port // zero unless it is IPoIB or RoCE
}

// chooseNetwork returns what other hosts should call this one.
func (w *world) chooseNetwork(s *sharedEnv) (netName string, err error) {
	netName = w.Hosts[w.number]
	switch wanted := w.job.Interface; {
	case wanted != "":
		s.network = findInterface(wanted)
		if s.network == nil {
			return "", fmt.Errorf("there is no network interface %s with an address\nhint: -iface takes a name such as ib0, or a subnet such as 10.1.0.0/16", wanted)
		}
		netName = s.network.address.String()
	case slices.Contains(w.NetNamed, wire.HostID(w.number)):
		addresses := lookUp(context.Background(), netName)
		s.network = findNetwork(func(_ string, address netip.Addr) bool { return slices.Contains(addresses, address) })
		if s.network == nil {
			w.warnings = append(w.warnings, "its netname is none of its addresses, so the MPI library chooses the network\nhint: correct the machines file, or the name's address")
		}
	}
	return netName, nil
}

// lookUp also asks getent, which knows the name services that we do not.
func lookUp(ctx context.Context, name string) []netip.Addr {
	addresses, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", name)
	for i := range addresses {
		addresses[i] = addresses[i].Unmap()
	}
	if addresses != nil || ctx.Err() != nil {
		return addresses
	}
	for word := range strings.FieldsSeq(string(process.Output("getent", "ahosts", name))) {
		if address, err := netip.ParseAddr(word); err == nil {
			addresses = append(addresses, address)
		}
	}
	return addresses
}

// findInterface takes a name or a subnet.
func findInterface(wanted string) *network {
	subnet, _ := netip.ParsePrefix(wanted)
	return findNetwork(func(name string, address netip.Addr) bool { return name == wanted || subnet.Contains(address) })
}

// findNetwork returns the first interface with a wanted address, IPv4 before IPv6, or nil.
func findNetwork(wanted func(name string, address netip.Addr) bool) *network {
	links, _ := net.Interfaces()
	for _, link := range links {
		addresses, _ := link.Addrs()
		for _, address := range addresses {
			prefix, err := netip.ParsePrefix(address.String())
			if err == nil && !prefix.Addr().IsLinkLocalUnicast() && wanted(link.Name, prefix.Addr()) {
				return &network{link.Name, prefix.Addr(), topology.PortOf("/", link.Name)}
			}
		}
	}
	return nil
}

// steer leaves alone each library whose network the user has chosen. No variable here
// chooses TCP: with an RDMA device, those for sockets matter only while it connects.
func (n *network) steer(env environment, job *wire.Job) {
	set := env.unlessChosen(job)
	set("OMPI_MCA_btl_tcp_if_include", n.name, "OMPI_MCA_btl_tcp_if_exclude")
	set("NCCL_SOCKET_IFNAME", "="+n.name)
	for _, name := range []string{"FI_TCP_IFACE", "FI_SOCKETS_IFACE", "FI_VERBS_IFACE", "GLOO_SOCKET_IFNAME", "TP_SOCKET_IFNAME"} {
		set(name, n.name)
	}
	if n.rdma.Fabric == "" {
		set("UCX_NET_DEVICES", n.name)
		set("PSM3_NIC", n.name)
		set("NCCL_IB_DISABLE", "1", "NCCL_IB_HCA", "NCCL_NET")
		return
	}
	port := n.rdma.Fabric + ":" + n.rdma.Number
	set("UCX_NET_DEVICES", port)
	set("OMPI_MCA_btl_openib_if_include", port, "OMPI_MCA_btl_openib_if_exclude")
	set("NCCL_IB_HCA", "="+port)
	for _, name := range []string{"FI_VERBS_DEVICE_NAME", "PSM3_NIC", "MV2_IBA_HCA", "MVP_IBA_HCA"} {
		set(name, n.rdma.Fabric)
	}
}

// unlessChosen returns a function that sets a variable, unless the user has set it or a rival.
func (e environment) unlessChosen(job *wire.Job) func(name, value string, rivals ...string) {
	return func(name, value string, rivals ...string) {
		if !e.hasAny(job, append(rivals, name)...) {
			e[name] = value
		}
	}
}
