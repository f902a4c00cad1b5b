package topology

import (
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// Kind is what a device is for.
type Kind string

// The kinds of device that ranks are placed near.
const (
	Ethernet    Kind = "eth"
	Fabric      Kind = "ib" // InfiniBand, RoCE, Omni-Path or Slingshot
	GPU         Kind = "gpu"
	Accelerator Kind = "accelerator"
)

// Vendor is a maker of GPUs.
type Vendor string

// The vendors whose GPUs we can hand out.
const (
	NVIDIA Vendor = "NVIDIA"
	AMD    Vendor = "AMD"
	Intel  Vendor = "Intel"
)

// Device is a PCI device.
type Device struct {
	Address    string // such as 0000:82:00.0
	Kind       Kind
	Vendor     Vendor   // of a GPU
	UUID       string   // of a GPU, as its visibility variable takes it, if known
	Part       string   // which of its card's partitions or MIG instances a GPU is, if any
	Divided    bool     // a card of MIG instances that are not known, which itself runs nothing
	Tiles      int      // of an Intel GPU
	Fabrics    []string // such as mlx5_0
	Interfaces []string // such as ib0
	Ports      []Port   // those of a fabric that are active
	Down       bool     // a NIC whose links are all known to be down
	CPUs       Set      // those near it; empty if that is unknown
}

// Port is a port of an RDMA device.
type Port struct {
	Fabric, Number string
	Link           string // InfiniBand or Ethernet
}

// Names returns what the device is called, the most telling name first.
func (d *Device) Names() []string { return slices.Concat(d.Fabrics, d.Interfaces, []string{d.Address}) }

// HasName reports whether the device has the name or the PCI address, which
// may lack its domain.
func (d *Device) HasName(name string) bool {
	return slices.Contains(d.Names(), name) ||
		strings.EqualFold(d.Address, name) || strings.EqualFold(d.Address, "0000:"+name)
}

// ReadDevices fills in the NICs, GPUs and accelerators under root, in the order
// of their addresses, but for AMD's GPUs.
func (t *Topology) ReadDevices(root string) {
	top := directory(root)
	bus := top.sub("sys/bus/pci/devices")
	fabrics := namesByAddress(top.sub("sys/class/infiniband"), top.sub("sys/class/cxi"))
	interfaces := namesByAddress(top.sub("sys/class/net"))
	for _, address := range bus.names() {
		dir := bus.sub(address)
		d := Device{Address: address, Fabrics: fabrics[address], Interfaces: interfaces[address]}
		class := strings.TrimPrefix(dir.text("class"), "0x")
		switch {
		case len(d.Fabrics) > 0 || hasAnyPrefix(class, "0207", "0208", "0c06"):
			d.Kind = Fabric
		case len(d.Interfaces) > 0 || hasAnyPrefix(class, "02"):
			d.Kind = Ethernet
		case hasAnyPrefix(class, "03", "12") && d.identifyGPU(top, dir):
			d.Kind = GPU
		case hasAnyPrefix(class, "12", "0b40") && d.Vendor == "":
			d.Kind = Accelerator
		default:
			continue
		}
		d.readLinks(top.sub("sys/class"))
		d.CPUs = t.cpusNear(dir)
		t.Devices = append(t.Devices, d)
	}
	t.readPartitions(top)
}

func hasAnyPrefix(text string, prefixes ...string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(text, prefix) })
}

// namesByAddress lists the entries of sysfs classes by their PCI device. That
// is the nearest one up the path: virtio puts a level in between.
func namesByAddress(classes ...directory) map[string][]string {
	names := map[string][]string{}
	for _, class := range classes {
		for _, name := range class.names() {
			path, _ := filepath.EvalSymlinks(string(class.sub(name).sub("device")))
			for _, part := range slices.Backward(strings.Split(path, "/")) {
				if isPCIAddress(part) {
					names[part] = append(names[part], name)
					break
				}
			}
		}
	}
	return names
}

func isPCIAddress(name string) bool {
	return strings.Count(name, ":") == 2 && strings.Count(name, ".") == 1 && strings.Trim(name, "0123456789abcdef:.") == ""
}

func (d *Device) readLinks(classes directory) {
	if len(d.Fabrics) == 0 {
		d.Down = len(d.Interfaces) > 0 && !slices.ContainsFunc(d.Interfaces, func(name string) bool {
			return classes.sub("net").sub(name).text("operstate") != "down"
		})
		return
	}
	for _, fabric := range d.Fabrics {
		ports := classes.sub("infiniband").sub(fabric).sub("ports")
		for _, number := range ports.names() {
			d.Down = true
			if state := ports.sub(number).text("state"); state == "4: ACTIVE" || state == "" {
				d.Ports = append(d.Ports, Port{fabric, number, ports.sub(number).text("link_layer")})
			}
		}
	}
	d.Down = d.Down && d.Ports == nil
}

// PortOf returns the RDMA port beneath a network interface, or none. A RoCE port lists its
// interfaces, bonds and VLANs too. An IPoIB interface is on its port's device, and counts from 0.
func PortOf(root, link string) Port {
	classes := directory(root).sub("sys/class")
	own := classes.sub("net").sub(link)
	device, _ := filepath.EvalSymlinks(string(own.sub("device")))
	index, _ := strconv.Atoi(own.text("dev_port"))
	for _, fabric := range classes.sub("infiniband").names() {
		dir := classes.sub("infiniband").sub(fabric)
		fabricsDevice, _ := filepath.EvalSymlinks(string(dir.sub("device")))
		for _, number := range dir.sub("ports").names() {
			port := dir.sub("ports").sub(number)
			listed := port.sub("gid_attrs/ndevs")
			if device != "" && device == fabricsDevice && number == strconv.Itoa(index+1) ||
				slices.ContainsFunc(listed.names(), func(entry string) bool { return listed.text(entry) == link }) {
				return Port{fabric, number, port.text("link_layer")}
			}
		}
	}
	return Port{}
}

func (t *Topology) cpusNear(device directory) Set {
	if id, err := strconv.Atoi(device.text("numa_node")); err == nil {
		if i := slices.IndexFunc(t.Nodes, func(n Node) bool { return n.ID == id && !n.CPUs.Empty() }); i >= 0 {
			return t.Nodes[i].CPUs
		}
	}
	cpus := device.mask("local_cpus").And(t.Online)
	switch {
	case len(t.Objects(NUMA)) == 1:
		return t.Online
	case cpus.Equal(t.Online): // the kernel's way to say that it does not know
		return nil
	}
	return cpus
}
