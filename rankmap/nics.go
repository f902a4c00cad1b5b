package rankmap

import (
	"fmt"
	"slices"
	"strings"

	"gompiexec/topology"
)

func (h deviceDealer) giveNICs() error {
	bindings, env := h.bindings, h.host.Env
	each, most := h.wants(func(p *Policy) int { return p.NICsPerRank })
	if most == 0 {
		return nil
	}
	nics := h.usableNICs(topology.Fabric, env)
	if nics == nil {
		nics = h.usableNICs(topology.Ethernet, env)
	}
	if nics == nil {
		return fmt.Errorf("--nic-bind finds no network device that is up and that %s allows (%s)\nhint: leave out --nic-bind, or see --show-topology",
			ucxDevices, h.deviceNames())
	}
	for i, chosen := range h.nearest(nics, each, false) {
		if chosen == nil {
			continue
		}
		nic := nics[chosen[0]]
		bindings[i].Devices = append(bindings[i].Devices, nic.name())
		bindings[i].Env = append(bindings[i].Env, nicVariables(nic)...)
	}
	return nil
}

// usableNICs gives a fabric's first usable port. They all have one link layer, as ranks on
// different ones could not connect: InfiniBand, if there is any.
func (h hardware) usableNICs(kind topology.Kind, env map[string]string) []choice {
	byLink := map[string][]choice{}
	for _, device := range h.topology.Devices {
		if device.Kind != kind || device.Down || len(device.Names()) == 1 {
			continue
		}
		ports := device.Ports
		if ports == nil {
			ports = []topology.Port{{Fabric: device.Names()[0]}}
			if len(device.Fabrics) > 0 {
				ports[0].Number = "1"
			}
		}
		seen := map[string]bool{}
		for _, port := range ports {
			if word := allowedAs(device, port, env[ucxDevices]); word != "" && !seen[port.Link] {
				seen[port.Link], byLink[port.Link] = true, append(byLink[port.Link], choice{device, word})
			}
		}
	}
	for _, link := range []string{"InfiniBand", "", "Ethernet"} { // Slingshot names none
		if byLink[link] != nil {
			return byLink[link]
		}
	}
	return byLink["Unknown"] // as EFA has it
}

// allowedAs returns UCX's word for a port, unless the user's list leaves it out.
func allowedAs(device topology.Device, port topology.Port, list string) string {
	own := strings.TrimSuffix(port.Fabric+":"+port.Number, ":")
	if list == "" || list == "all" {
		return own
	}
	words := strings.Split(strings.TrimPrefix(list, "^"), ",")
	i := slices.IndexFunc(words, func(word string) bool { return word == own || !strings.Contains(word, ":") && device.HasName(word) })
	switch excludes := list[0] == '^'; {
	case excludes == (i >= 0):
		return ""
	case excludes:
		return own
	}
	return words[i]
}

// name is that of a NIC, without its port.
func (c choice) name() string {
	if name, _, hasPort := strings.Cut(c.word, ":"); hasPort {
		return name
	}
	return c.Names()[0]
}

func nicVariables(nic choice) []string {
	name := nic.name()
	if strings.HasPrefix(name, "cxi") { // UCX does not drive Slingshot
		return []string{"FI_CXI_DEVICE_NAME=" + name}
	}
	variables := []string{ucxDevices + "=" + nic.word}
	if len(nic.Fabrics) > 0 {
		return append(variables, "FI_VERBS_DEVICE_NAME="+name, "PSM3_NIC="+name)
	}
	return append(variables, "FI_TCP_IFACE="+name)
}
