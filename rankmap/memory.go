package rankmap

import (
	"fmt"

	"gompiexec/topology"
)

// bindMemory is for when ranks have their CPUs.
func bindMemory(t *topology.Topology, members []Member, bindings []Binding) error {
	var allowed topology.Set
	for _, node := range t.Nodes {
		if t.AllowedNodes.Empty() || t.AllowedNodes.Has(node.ID) {
			allowed.Add(node.ID)
		}
	}
	seen := map[*Policy]int{}
	for i, m := range members {
		memory, nth := m.Policy.Memory, seen[m.Policy]
		if !memory.Set {
			continue
		}
		seen[m.Policy]++
		h, policy := newHardware(m.Policy, t), &topology.MemoryPolicy{Mode: memory.Mode}
		switch {
		case memory.Mode == topology.MemoryFirstTouch:
		case len(memory.Nodes) > 0:
			policy.Nodes = memory.Nodes[nth%len(memory.Nodes)]
		case memory.Mode == topology.MemoryInterleave:
			policy.Nodes = t.NearestNodes(h.usable, allowed)
		default:
			policy.Nodes = t.NearestNodes(h.cpusOf(bindings[i]), allowed)
		}
		if beyond := policy.Nodes.Without(allowed); !beyond.Empty() {
			return fmt.Errorf("cannot take memory from NUMA nodes %s: this job may use only %s\nhint: name nodes among those, or use --mem-bind local", beyond, allowed)
		}
		bindings[i].Memory = policy
	}
	return nil
}
