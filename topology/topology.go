// Package topology describes one host's hardware: threads, cores, caches, NUMA
// nodes, packages and devices. NUMA membership comes from ghw; the rest comes
// from sysfs, since ghw merges cores and splits caches on many real machines.
package topology

import (
	"cmp"
	"slices"
)

// Level is a kind of object that groups CPUs.
type Level int

// The levels. The zero value stands for none.
const (
	Thread Level = iota + 1
	Core
	L1
	L2
	L3
	L4
	L5
	NUMA
	Package
	Machine
)

func (l Level) String() string {
	return [...]string{"", "hardware thread", "core", "L1 cache", "L2 cache", "L3 cache", "L4 cache", "L5 cache",
		"NUMA node", "package", "host"}[l]
}

// Topology is the hardware of one host. CPUs have the kernel's numbers, and
// objects are in hwloc's order: down the tree, by lowest CPU at each level.
type Topology struct {
	Online  Set
	Allowed Set // the part of Online that ranks may use
	// AllowedNodes is those that ranks may take memory from. None means all.
	AllowedNodes Set
	// Groups holds the objects of Core, L2 to L5 and Package.
	Groups  [Machine][]Set
	Nodes   []Node // those with CPUs, then those with memory only
	Devices []Device
}

// Node is a NUMA node.
type Node struct {
	ID       int
	CPUs     Set
	Distance []int // to each of Topology.Nodes, in that order
}

// Objects returns the CPUs of each object of a level, allowed or not. Online
// CPUs that are in no NUMA node form a last one, so that they get used too.
func (t *Topology) Objects(level Level) []Set {
	var objects []Set
	switch level {
	case Thread:
		for _, core := range t.Groups[Core] {
			for cpu := range core.All() {
				objects = append(objects, NewSet(cpu))
			}
		}
	case L1:
		objects = t.Groups[Core]
	case NUMA:
		rest := t.Online
		for _, node := range t.Nodes {
			if !node.CPUs.Empty() {
				objects = append(objects, node.CPUs)
				rest = rest.Without(node.CPUs)
			}
		}
		if !rest.Empty() {
			objects = append(objects, rest)
		}
	case Machine:
		objects = []Set{t.Online}
	default:
		objects = t.Groups[level]
	}
	return objects
}

// Touched returns the logical numbers of the objects that hold any of the CPUs.
func (t *Topology) Touched(level Level, cpus Set) Set {
	var touched Set
	for i, object := range t.Objects(level) {
		if object.Meets(cpus) {
			touched.Add(i)
		}
	}
	return touched
}

// NodesOf returns the NUMA nodes that hold any of the CPUs.
func (t *Topology) NodesOf(cpus Set) Set {
	var ids Set
	for _, node := range t.Nodes {
		if node.CPUs.Meets(cpus) {
			ids.Add(node.ID)
		}
	}
	return ids
}

// NearestNodes returns, for each NUMA node of the CPUs, the nearest among some nodes. That is
// the node itself, unless it has no memory or a cpuset forbids it.
func (t *Topology) NearestNodes(cpus, among Set) (nearest Set) {
	for _, own := range t.Nodes {
		best := -1
		for i, node := range t.Nodes {
			if own.CPUs.Meets(cpus) && among.Has(node.ID) && (best < 0 || node.ID == own.ID || own.Distance[i] < own.Distance[best]) {
				best = i
			}
		}
		if best >= 0 {
			nearest.Add(t.Nodes[best].ID)
		}
	}
	if nearest.Empty() {
		return among
	}
	return nearest
}

// Distance returns the least NUMA distance between two sets of CPUs.
func (t *Topology) Distance(from, to Set) int {
	const unknown = 1 << 16
	least := unknown
	for _, a := range t.Nodes {
		if !a.CPUs.Meets(from) {
			continue
		}
		for i, b := range t.Nodes {
			if b.CPUs.Meets(to) {
				least = min(least, a.Distance[i])
			}
		}
	}
	return least
}

// arrange puts the objects in tree order. Which level contains which differs
// between machines, so each CPU's ancestors are ordered by their size. Groups
// that are no level of ours, such as dies, still shape the tree.
func (t *Topology) arrange(otherGroups []Set) {
	ancestors := slices.Concat(append(t.Groups[:], t.Objects(NUMA), otherGroups)...)
	slices.SortStableFunc(ancestors, func(a, b Set) int { return cmp.Compare(b.Len(), a.Len()) })
	paths := make([][]int, len(t.Online)*64)
	for _, group := range ancestors {
		first := group.First()
		for cpu := range group.All() {
			paths[cpu] = append(paths[cpu], first)
		}
	}
	inTreeOrder := func(a, b Set) int {
		if a.Empty() || b.Empty() {
			return cmp.Compare(len(b), len(a))
		}
		return slices.Compare(paths[a.First()], paths[b.First()])
	}
	for _, groups := range t.Groups {
		slices.SortStableFunc(groups, inTreeOrder)
	}
	slices.SortStableFunc(t.Nodes, func(a, b Node) int { return inTreeOrder(a.CPUs, b.CPUs) })
}
