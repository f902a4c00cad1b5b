package topology

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// HwlocXML describes the host under root in hwloc 2's XML, with every PCI
// device. Ranks that load it skip their own scan, so it must hide nothing. It is
// empty for a host that we cannot describe in full: one with GPUs or
// accelerators, which hwloc asks their vendors' libraries about, with NUMA nodes
// that have no CPUs, or with objects that do not nest.
func (t *Topology) HwlocXML(root string) string {
	withDevices := *t
	withDevices.Devices = nil
	withDevices.ReadDevices(root)
	if slices.ContainsFunc(withDevices.Devices, func(d Device) bool { return d.Kind == GPU || d.Kind == Accelerator }) ||
		len(t.Objects(NUMA)) != len(t.Nodes) || slices.ContainsFunc(t.Nodes, func(n Node) bool { return n.CPUs.Empty() }) {
		return ""
	}
	top := directory(root)
	machine := &hwlocObject{kind: "Machine", cpus: t.Online}
	machine.attributes = fmt.Sprintf(` os_index="0" allowed_cpuset=%q allowed_nodeset=%q`,
		hwlocMask(t.Allowed), hwlocMask(t.NodesOf(t.Online)))
	for _, object := range t.hwlocObjects(top) {
		if !machine.insert(object) {
			return ""
		}
	}
	for _, node := range t.Nodes {
		parent := machine.holder(node.CPUs)
		parent.memory = append(parent.memory, &hwlocObject{kind: "NUMANode", cpus: node.CPUs,
			attributes: fmt.Sprintf(` os_index="%d" local_memory="%d"`, node.ID, nodeMemory(top, node.ID))})
	}
	for _, bridge := range pciTree(top) {
		parent := machine
		if near := bridge.near.And(t.Online); !near.Empty() && !near.Equal(t.Online) {
			parent = machine.holder(near)
		}
		parent.devices = append(parent.devices, bridge)
	}

	w := &hwlocWriter{topology: t}
	w.WriteString("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<!DOCTYPE topology SYSTEM \"hwloc2.dtd\">\n<topology version=\"2.0\">\n")
	w.object(machine)
	w.distances()
	w.WriteString("</topology>\n")
	return w.String()
}

type hwlocObject struct {
	kind       string
	cpus       Set // empty for devices
	near       Set // for a host bridge
	attributes string
	infos      []string // names and values in turn

	memory, children, devices []*hwlocObject
}

// hwlocObjects returns the objects with CPUs, each before those it contains.
func (t *Topology) hwlocObjects(top directory) []*hwlocObject {
	cpus := top.sub(cpuPath)
	var objects []*hwlocObject
	add := func(kind string, groups []Set, attributes func(cpu directory, first int) string) {
		for _, group := range groups {
			objects = append(objects, &hwlocObject{kind: kind, cpus: group,
				attributes: attributes(cpuDir(cpus, group.First()), group.First())})
		}
	}
	indexFrom := func(file string) func(directory, int) string {
		return func(cpu directory, _ int) string { return numberAttribute("os_index", cpu.text(file)) }
	}
	add("Package", t.Groups[Package], indexFrom("topology/physical_package_id"))
	infos := cpuInfos(top)
	for _, pkg := range objects {
		pkg.infos = infos
	}
	for _, node := range t.Nodes {
		if !slices.ContainsFunc(slices.Concat(t.Groups[Package], t.Groups[L3], []Set{t.Online}), node.CPUs.Equal) {
			add("Group", []Set{node.CPUs}, func(directory, int) string { return "" })
		}
	}
	for _, cache := range slices.Backward(t.cacheKinds(cpus)) {
		kind := 0 // unified
		if cache.isData {
			kind = 1
		}
		add(fmt.Sprintf("L%dCache", cache.depth), t.groups(cpus, cache.folder+"/shared_cpu_map"), func(cpu directory, _ int) string {
			kilobytes, _ := strconv.Atoi(strings.TrimSuffix(cpu.text(cache.folder+"/size"), "K"))
			return fmt.Sprintf(` cache_size="%d" depth="%d" cache_type="%d"`, kilobytes<<10, cache.depth, kind) +
				numberAttribute("cache_linesize", cpu.text(cache.folder+"/coherency_line_size"))
		})
	}
	add("Core", t.Groups[Core], indexFrom("topology/core_id"))
	add("PU", t.Objects(Thread), func(_ directory, cpu int) string { return numberAttribute("os_index", strconv.Itoa(cpu)) })
	slices.SortStableFunc(objects, func(a, b *hwlocObject) int { return cmp.Compare(b.cpus.Len(), a.cpus.Len()) })
	return objects
}

func numberAttribute(name, value string) string {
	if _, err := strconv.ParseUint(value, 10, 32); err != nil {
		return ""
	}
	return " " + name + `="` + value + `"`
}

// cpuInfos reads the first processor only, as the file is slow to read on a large host.
func cpuInfos(top directory) (infos []string) {
	names := map[string]string{"vendor_id": "CPUVendor", "cpu family": "CPUFamilyNumber", "model": "CPUModelNumber", "model name": "CPUModel"}
	first, _, _ := strings.Cut(top.text("proc/cpuinfo"), "\n\n")
	for line := range strings.Lines(first) {
		key, value, _ := strings.Cut(line, ":")
		if name := names[strings.TrimSpace(key)]; name != "" {
			infos = append(infos, name, strings.TrimSpace(value))
		}
	}
	return infos
}

func nodeMemory(top directory, id int) (bytes int) {
	_, rest, _ := strings.Cut(cmp.Or(nodeDir(top.sub(nodePath), id).text("meminfo"), top.text("proc/meminfo")), "MemTotal:")
	_, _ = fmt.Sscan(rest, &bytes)
	return bytes << 10
}

// insert puts an object below the smallest one that holds it, and reports
// whether it nests.
func (o *hwlocObject) insert(object *hwlocObject) bool {
	for _, child := range o.children {
		if child.cpus.Meets(object.cpus) {
			return object.cpus.Without(child.cpus).Empty() && child.insert(object)
		}
	}
	o.children = append(o.children, object)
	return true
}

// holder returns the highest object below o with just these CPUs or, failing
// that, the smallest that holds them.
func (o *hwlocObject) holder(cpus Set) *hwlocObject {
	for _, child := range o.children {
		if child.cpus.Equal(cpus) {
			return child
		}
		if cpus.Without(child.cpus).Empty() {
			return child.holder(cpus)
		}
	}
	return o
}

type hwlocWriter struct {
	strings.Builder
	topology *Topology
	objects  int
}

func (w *hwlocWriter) object(o *hwlocObject) {
	w.objects++
	fmt.Fprintf(w, `<object type="%s"%s gp_index="%d"`, o.kind, o.attributes, w.objects)
	if !o.cpus.Empty() {
		fmt.Fprintf(w, ` cpuset="%s" complete_cpuset="%[1]s" nodeset="%s" complete_nodeset="%[2]s"`,
			hwlocMask(o.cpus), hwlocMask(w.topology.NodesOf(o.cpus)))
	}
	w.WriteString(">\n")
	for info := range slices.Chunk(o.infos, 2) {
		fmt.Fprintf(w, "<info name=\"%s\" value=\"%s\"/>\n", info[0], xmlText(info[1]))
	}
	slices.SortFunc(o.children, func(a, b *hwlocObject) int { return a.cpus.First() - b.cpus.First() })
	for _, child := range slices.Concat(o.memory, o.children, o.devices) {
		w.object(child)
	}
	w.WriteString("</object>\n")
}

// xmlText keeps to the entities that hwloc's built-in parser knows.
func xmlText(text string) string {
	return strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;", `"`, "&quot;").Replace(text)
}

func (w *hwlocWriter) distances() {
	nodes := w.topology.Nodes
	if len(nodes) < 2 {
		return
	}
	var ids, values string
	for _, node := range nodes {
		ids += strconv.Itoa(node.ID) + " "
		for _, distance := range node.Distance {
			values += strconv.Itoa(distance) + " "
		}
	}
	// Kind 5 is "latency, as the operating system gives it".
	fmt.Fprintf(w, `<distances2 type="NUMANode" nbobjs="%d" kind="5" name="NUMALatency" indexing="os">
<indexes length="%d">%s</indexes>
<u64values length="%d">%s</u64values>
</distances2>
`, len(nodes), len(ids), ids, len(values), values)
}

// hwlocMask writes 32 bits at a time, the highest first.
func hwlocMask(s Set) string {
	var words []string
	for _, word := range slices.Backward(s) {
		for _, half := range []uint64{word >> 32, word & (1<<32 - 1)} {
			if half != 0 || words != nil {
				words = append(words, fmt.Sprintf("0x%08x", half))
			}
		}
	}
	return strings.Join(words, ",")
}
