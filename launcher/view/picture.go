package view

import (
	"fmt"
	"slices"
	"strings"

	"gompiexec/machines"
	"gompiexec/rankmap"
	"gompiexec/topology"
)

// Picture draws each kind of host once: its packages, NUMA nodes and devices,
// and below them a row of cores for each group of like ranks.
func Picture(hosts []Host, colour bool) string {
	type kind struct {
		topology  *topology.Topology
		placement *rankmap.Placement
	}
	var order []kind
	alike := map[kind][]Host{}
	for _, host := range hosts {
		k := kind{host.Topology, host.Placement}
		if alike[k] == nil {
			order = append(order, k)
		}
		alike[k] = append(alike[k], host)
	}
	p := &picture{colour: colour}
	for i, k := range order {
		if i > 0 {
			p.WriteByte('\n')
		}
		p.hosts(alike[k])
	}
	return p.String()
}

type picture struct {
	strings.Builder
	colour bool
}

// The colours of ANSI terminals.
const (
	bold   = "1"
	dim    = "2"
	green  = "32"
	yellow = "33"
)

func (p *picture) paint(colour, text string) string {
	if !p.colour {
		return text
	}
	return "\x1b[" + colour + "m" + text + "\x1b[0m"
}

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

func (p *picture) hosts(hosts []Host) {
	names := make([]string, len(hosts))
	for i, host := range hosts {
		names[i] = host.Name
	}
	first := hosts[0]
	t := first.Topology
	fmt.Fprintf(p, "%s: %s, %s, %s, %s", p.paint(bold, machines.Fold(names)), count(len(t.Objects(topology.Package)), "package"),
		count(t.NodesOf(t.Online).Len(), "NUMA node"), count(len(t.Objects(topology.Core)), "core"), count(t.Online.Len(), "CPU"))
	if !t.Allowed.Equal(t.Online) {
		fmt.Fprintf(p, ", of which %s may be used", t.Allowed)
	}
	p.WriteByte('\n')
	p.hardware(t)
	if first.Placement == nil {
		return
	}
	p.ranks(first)
	if len(hosts) > 1 {
		const most = 8
		fmt.Fprintf(p, "  That is %s. The same places have", first.Name)
		for i, host := range hosts[1:] {
			if i < most || i == len(hosts)-2 {
				fmt.Fprintf(p, "\n    on %s %s", host.Name, rankList(host.Ranks))
			} else if i == most {
				p.WriteString("\n    ...")
			}
		}
		p.WriteByte('\n')
	}
}

func (p *picture) hardware(t *topology.Topology) {
	for number, pkg := range t.Objects(topology.Package) {
		for _, node := range t.Objects(topology.NUMA) {
			cpus := node.And(pkg)
			if cpus.Empty() {
				continue
			}
			name := "NUMA " + t.NodesOf(cpus).String()
			if t.NodesOf(cpus).Empty() {
				name = "no NUMA node"
			}
			fmt.Fprintf(p, "  package %d, %s: cores %s, CPUs %s%s\n", number, name, t.Touched(topology.Core, cpus), cpus,
				p.devices(t, func(d topology.Device) bool { return d.CPUs.Meets(cpus) && d.CPUs.First() == d.CPUs.And(cpus).First() }))
		}
	}
	if far := p.devices(t, func(d topology.Device) bool { return d.CPUs.Empty() }); far != "" {
		fmt.Fprintf(p, "  locality unknown%s\n", far)
	}
}

func (p *picture) devices(t *topology.Topology, wanted func(topology.Device) bool) string {
	var names []string
	for _, d := range t.Devices {
		if all := d.Names(); wanted(d) && len(all) > 1 {
			names = append(names, strings.Join(all[:len(all)-1], "/"))
		} else if wanted(d) {
			names = append(names, string(d.Kind)+" "+d.Address)
		}
	}
	if names == nil {
		return ""
	}
	return "; " + p.paint(yellow, strings.Join(names, ", "))
}

func rankList(ranks []int) string {
	if len(ranks) == 1 {
		return fmt.Sprintf("rank %d", ranks[0])
	}
	return "ranks " + topology.FormatList(ranks)
}

func (p *picture) ranks(host Host) {
	var rows []string
	ranksOf, width := map[string][]int{}, 0
	for local, b := range host.Placement.Bindings {
		row := p.cores(host.Topology, b.CPUs) + " CPUs " + b.CPUs.String()
		if b.CPUs.Empty() {
			row = p.cores(host.Topology, host.Topology.Allowed) + " unbound"
		}
		if b.Memory != nil {
			row += ", memory " + b.Memory.String()
		}
		if b.Devices != nil {
			row += "; " + p.paint(yellow, strings.Join(b.Devices, ", "))
		}
		if ranksOf[row] == nil {
			rows = append(rows, row)
		}
		ranksOf[row] = append(ranksOf[row], host.Ranks[local])
	}
	for _, ranks := range ranksOf {
		width = max(width, len(rankList(ranks)))
	}
	for _, row := range rows {
		fmt.Fprintf(p, "  %-*s %s\n", width, rankList(ranksOf[row]), row)
	}
}

// cores has brackets for each package, a bar between NUMA nodes, and for each
// core # if the rank has all of it and + if some.
func (p *picture) cores(t *topology.Topology, cpus topology.Set) string {
	var text strings.Builder
	nodes := t.Objects(topology.NUMA)
	for _, pkg := range t.Objects(topology.Package) {
		text.WriteByte('[')
		last := -1
		for _, core := range t.Objects(topology.Core) {
			if !core.Meets(pkg) {
				continue
			}
			node := slices.IndexFunc(nodes, core.Meets)
			if last >= 0 && node != last {
				text.WriteByte('|')
			}
			last = node
			switch {
			case !core.Meets(cpus):
				text.WriteString(p.paint(dim, "."))
			case core.Without(cpus).Empty():
				text.WriteString(p.paint(green, "#"))
			default:
				text.WriteString(p.paint(green, "+"))
			}
		}
		text.WriteByte(']')
	}
	return text.String()
}
