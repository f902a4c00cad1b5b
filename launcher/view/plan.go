// Package view shows hardware, plans and apinfo files, to people and as JSON.
package view

import (
	"bufio"
	"encoding/json"
	"io"
	"slices"
	"strconv"

	"gompiexec/rankmap"
	"gompiexec/topology"
)

// Host is a host of a plan.
type Host struct {
	Name     string
	Topology *topology.Topology
	// Placement is nil if only the hardware is shown. Like hosts share one.
	Placement *rankmap.Placement
	Ranks     []int // by local rank
}

// PlanJSON writes each rank in order. Hosts are by their number in the layout.
// It encodes by hand, as a plan may have millions of ranks but few bindings.
func PlanJSON(out io.Writer, layout rankmap.Layout, hosts []Host) error {
	w := bufio.NewWriterSize(out, 64<<10)
	var line []byte
	names, tails := make([][]byte, len(hosts)), map[*rankmap.Binding][]byte{}
	w.WriteString(`{"ranks":[`)
	for rank := range layout.Ranks() {
		host := hosts[rank.Host]
		if names[rank.Host] == nil {
			names[rank.Host], _ = json.Marshal(host.Name)
		}
		binding := &host.Placement.Bindings[rank.Local]
		if tails[binding] == nil {
			tails[binding] = bindingJSON(binding, host.Topology)[1:]
		}
		if rank.Rank > 0 {
			w.WriteByte(',')
		}
		line = strconv.AppendInt(append(line[:0], "\n"+`{"rank":`...), int64(rank.Rank), 10)
		line = strconv.AppendInt(append(line, `,"app":`...), int64(rank.App), 10)
		line = append(append(line, `,"host":`...), names[rank.Host]...)
		line = strconv.AppendInt(append(line, `,"local_rank":`...), int64(rank.Local), 10)
		line = append(append(line, ','), tails[binding]...)
		if _, err := w.Write(line); err != nil {
			return err
		}
	}
	w.WriteString("\n]}\n")
	return w.Flush()
}

func bindingJSON(b *rankmap.Binding, t *topology.Topology) []byte {
	described := struct {
		CPUs    string   `json:"cpus"`
		NUMA    []int    `json:"numa"`
		Memory  string   `json:"memory,omitempty"`
		Devices []string `json:"devices,omitempty"`
		Env     []string `json:"env,omitempty"`
	}{CPUs: b.CPUs.String(), NUMA: members(t.NodesOf(b.CPUs)), Devices: b.Devices, Env: b.Env}
	if b.Memory != nil {
		described.Memory = b.Memory.String()
	}
	text, _ := json.Marshal(described)
	return text
}

// members is never nil, which JSON would show as null.
func members(s topology.Set) []int { return slices.AppendSeq([]int{}, s.All()) }

// JSON writes a value, indented.
func JSON[T any](out io.Writer, value T) error {
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}

type hostJSON struct {
	Host     string       `json:"host"`
	Online   string       `json:"online_cpus"`
	Allowed  string       `json:"allowed_cpus"`
	Packages []string     `json:"packages"`
	Nodes    []nodeJSON   `json:"numa_nodes"`
	L3       []string     `json:"l3"`
	L2       []string     `json:"l2"`
	Cores    []string     `json:"cores"`
	Devices  []deviceJSON `json:"devices"`
}

type nodeJSON struct {
	ID        int    `json:"id"`
	CPUs      string `json:"cpus"`
	Distances []int  `json:"distances"`
}

type deviceJSON struct {
	Address string        `json:"pci"`
	Kind    topology.Kind `json:"kind"`
	Names   []string      `json:"names"`
	CPUs    string        `json:"cpus"`
	NUMA    []int         `json:"numa"`
}

// TopologyJSON writes each host's objects in logical order, as CPU lists.
func TopologyJSON(out io.Writer, hosts []Host) error {
	var all struct {
		Hosts []hostJSON `json:"hosts"`
	}
	for _, host := range hosts {
		t := host.Topology
		lists := func(level topology.Level) []string {
			lists := []string{}
			for _, object := range t.Objects(level) {
				lists = append(lists, object.String())
			}
			return lists
		}
		h := hostJSON{Host: host.Name, Online: t.Online.String(), Allowed: t.Allowed.String(), Devices: []deviceJSON{},
			Packages: lists(topology.Package), L3: lists(topology.L3), L2: lists(topology.L2), Cores: lists(topology.Core)}
		for _, node := range t.Nodes {
			h.Nodes = append(h.Nodes, nodeJSON{node.ID, node.CPUs.String(), node.Distance})
		}
		for _, d := range t.Devices {
			names := d.Names()
			h.Devices = append(h.Devices, deviceJSON{d.Address, d.Kind, names[:len(names)-1], d.CPUs.String(), members(t.NodesOf(d.CPUs))})
		}
		all.Hosts = append(all.Hosts, h)
	}
	return JSON(out, all)
}
