package topology

import (
	"cmp"
	"fmt"
	"os"
	"strconv"
	"strings"
)

// pciTree returns the host bridges, each with the bridges and devices behind it.
func pciTree(top directory) (hostBridges []*hwlocObject) {
	bus := top.sub("sys/bus/pci/devices")
	names := osDevices(top.sub("sys"))
	objects := map[string]*hwlocObject{}
	// A bridge has a lower address than what is behind it, so it comes first.
	for _, address := range bus.names() {
		if !isPCIAddress(address) {
			continue
		}
		dir := bus.sub(address)
		link, _ := os.Readlink(string(dir))
		path := strings.Split(link, "/")
		parent := objects[path[max(0, len(path)-2)]]
		if rootBus := address[:strings.LastIndexByte(address, ':')]; parent == nil {
			if parent = objects[rootBus]; parent == nil {
				domain, number, _ := strings.Cut(rootBus, ":")
				parent = &hwlocObject{kind: "Bridge", near: dir.mask("local_cpus"),
					attributes: fmt.Sprintf(` bridge_type="0-1" depth="0" bridge_pci="%s:[%s-%[2]s]"`, domain, number)}
				objects[rootBus], hostBridges = parent, append(hostBridges, parent)
			}
		}
		objects[address] = pciObject(dir, address)
		objects[address].devices = names[address]
		parent.devices = append(parent.devices, objects[address])
	}
	return hostBridges
}

func pciObject(dir directory, address string) *hwlocObject {
	hex := func(name string) uint64 {
		n, _ := strconv.ParseUint(dir.text(name), 0, 32)
		return n
	}
	class := hex("class") >> 8
	o := &hwlocObject{kind: "PCIDev", attributes: fmt.Sprintf(` pci_busid=%q pci_type="%04x [%04x:%04x] [%04x:%04x] %02x" pci_link_speed="%f"`,
		address, class, hex("vendor"), hex("device"), hex("subsystem_vendor"), hex("subsystem_device"), hex("revision"), linkSpeed(dir))}
	const pciToPCIBridge = 0x0604
	if secondary := hex("secondary_bus_number"); class == pciToPCIBridge {
		domain, _, _ := strings.Cut(address, ":")
		o.kind = "Bridge"
		o.attributes += fmt.Sprintf(` bridge_type="1-1" depth="1" bridge_pci="%s:[%02x-%02x]"`,
			domain, secondary, cmp.Or(hex("subordinate_bus_number"), secondary))
	}
	return o
}

// linkSpeed is in GB/s. Links of up to 5 GT/s encode 8 bits in 10, later ones 128 in 130.
func linkSpeed(dir directory) float64 {
	var transfers, lanes float64
	_, _ = fmt.Sscan(dir.text("current_link_speed"), &transfers)
	_, _ = fmt.Sscan(dir.text("current_link_width"), &lanes)
	if transfers <= 5 {
		return transfers * lanes / 10
	}
	return transfers * lanes * 16 / 130
}

// osDevices returns the kernel's names for what each PCI device provides.
func osDevices(sys directory) map[string][]*hwlocObject {
	devices := map[string][]*hwlocObject{}
	// The index is hwloc's type of OS device. An info is its name and its file.
	for kind, class := range []struct {
		path  string
		infos []string
	}{
		{"block", nil},
		{"class/drm", nil},
		{"class/net", []string{"Address", "address"}},
		{"class/infiniband", []string{"NodeGUID", "node_guid", "SysImageGUID", "sys_image_guid"}},
		{"class/dma", nil},
	} {
		dir := sys.sub(class.path)
		for address, names := range namesByAddress(dir) {
			for _, name := range names {
				o := &hwlocObject{kind: "OSDev", attributes: fmt.Sprintf(` name="%s" osdev_type="%d"`, xmlText(name), kind)}
				for i := 0; i < len(class.infos); i += 2 {
					o.infos = append(o.infos, class.infos[i], dir.sub(name).text(class.infos[i+1]))
				}
				devices[address] = append(devices[address], o)
			}
		}
	}
	return devices
}
