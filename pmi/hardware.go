package pmi

import (
	"strings"

	"gompiexec/topology"
)

// Hardware is this host as MPI libraries want it described. The zero value leaves them to
// look for themselves.
type Hardware struct {
	Topology *topology.Topology
	XML      string        // as hwloc writes it
	XMLFile  func() string // returns the path of a file with that, if it can make one
}

// locality writes which objects the CPUs touch, as in SK0:L30:CR1:HT2-3:NM0.
// Two ranks share a level if their lists for it overlap.
func (h Hardware) locality(cpus topology.Set) string {
	if h.Topology == nil {
		return ""
	}
	if cpus.Empty() {
		cpus = h.Topology.Allowed
	}
	var parts []string
	for _, level := range []struct {
		code string
		topology.Level
	}{{"SK", topology.Package}, {"L3", topology.L3}, {"L2", topology.L2}, {"L1", topology.L1},
		{"CR", topology.Core}, {"HT", topology.Thread}, {"NM", topology.NUMA}} {
		if touched := h.Topology.Touched(level.Level, cpus); !touched.Empty() {
			parts = append(parts, level.code+touched.String())
		}
	}
	return strings.Join(parts, ":")
}
