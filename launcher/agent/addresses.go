package agent

import (
	"cmp"
	"net"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"

	"gompiexec/launcher/wire"
)

// Bridges such as docker0 give every host the same address. A library that offers it to other
// hosts has them call themselves, and hangs.

func ownAddresses() (own []netip.Addr) {
	addresses, _ := net.InterfaceAddrs()
	for _, prefix := range usable(addresses) {
		own = append(own, prefix.Addr())
	}
	return own
}

// usable returns the addresses that MPI libraries use by default: those of IPv4, but for loopback.
func usable(addresses []net.Addr) (prefixes []netip.Prefix) {
	for _, address := range addresses {
		if prefix, err := netip.ParsePrefix(address.String()); err == nil && prefix.Addr().Is4() && !prefix.Addr().IsLoopback() {
			prefixes = append(prefixes, prefix)
		}
	}
	return prefixes
}

// ownNetworks returns those that are up. The interfaces that have only shared addresses are avoided,
// if any other is left.
func (w *world) ownNetworks() (networks []wire.Network, avoided []string) {
	links, _ := net.Interfaces()
	for _, link := range links {
		if link.Flags&(net.FlagUp|net.FlagLoopback) != net.FlagUp {
			continue
		}
		addresses, _ := link.Addrs()
		prefixes := usable(addresses)
		for _, prefix := range prefixes {
			networks = append(networks, wire.Network{Interface: link.Name, Prefix: prefix})
		}
		if prefixes != nil && !slices.ContainsFunc(prefixes, func(p netip.Prefix) bool { return !slices.Contains(w.SharedAddresses, p.Addr()) }) {
			avoided = append(avoided, link.Name)
		}
	}
	if !slices.ContainsFunc(networks, func(n wire.Network) bool { return !slices.Contains(avoided, n.Interface) }) {
		return networks, nil
	}
	return networks, avoided
}

func (w *world) avoidSharedAddresses(env environment) {
	networks, avoided := w.ownNetworks()
	if avoided == nil {
		return
	}
	// Only the newest UCX takes a list of devices to leave out, so it is given all the others.
	devices := []string{"lo"}
	for _, n := range networks {
		if !slices.Contains(avoided, n.Interface) && !slices.Contains(devices, n.Interface) {
			devices = append(devices, n.Interface)
		}
	}
	first := devices[1]
	ports, _ := filepath.Glob("/sys/class/infiniband/*/ports/*")
	for _, port := range ports {
		devices = append(devices, filepath.Base(filepath.Dir(filepath.Dir(port)))+":"+filepath.Base(port))
	}
	set := env.unlessChosen(w.job)
	set("UCX_WARN_INVALID_CONFIG", "n", "UCX_NET_DEVICES") // it may have no use for some
	set("UCX_NET_DEVICES", strings.Join(devices, ","))
	set("OMPI_MCA_btl_tcp_if_exclude", "127.0.0.1/8,sppp,"+strings.Join(avoided, ","), "OMPI_MCA_btl_tcp_if_include")
	set("NCCL_SOCKET_IFNAME", "^lo,docker,"+strings.Join(avoided, ","))
	set("FI_TCP_IFACE", first)
}

// networksInUse takes a rank's environment, which says what we and the user have chosen. Where the
// libraries have been told different things, the most exact list counts.
func (w *world) networksInUse(s sharedEnv, env environment) (networks []wire.Network, avoided []string) {
	networks, avoided = w.ownNetworks()
	isListed := func(list string, n wire.Network) bool {
		return slices.ContainsFunc(strings.Split(list, ","), func(item string) bool {
			subnet, _ := netip.ParsePrefix(item)
			return item == n.Interface || subnet.Contains(n.Prefix.Addr())
		})
	}
	wanted := cmp.Or(env["OMPI_MCA_btl_tcp_if_include"], env["UCX_NET_DEVICES"], env["FI_TCP_IFACE"])
	if s.network != nil {
		wanted, avoided = s.network.name, nil
	}
	if listed := slices.DeleteFunc(slices.Clone(networks), func(n wire.Network) bool { return !isListed(wanted, n) }); len(listed) > 0 {
		networks = listed
	}
	networks = slices.DeleteFunc(networks, func(n wire.Network) bool { return s.network == nil && isListed(env["OMPI_MCA_btl_tcp_if_exclude"], n) })
	return networks, slices.DeleteFunc(avoided, func(name string) bool {
		return slices.ContainsFunc(networks, func(n wire.Network) bool { return n.Interface == name })
	})
}
