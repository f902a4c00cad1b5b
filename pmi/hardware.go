package pmi

import (
	"os"
	"path/filepath"
	"strings"
	"sync"

	"gompiexec/topology"
)

// hardware is this host as MPI libraries want it described. It is read when a
// rank first asks, and saves each rank a scan of 10 to 25 ms.
type hardware struct {
	topology *topology.Topology // nil if it cannot be read
	xml      string             // empty if ranks had better look for themselves
	xmlFile  func() string
}

func readHardware(dir string) hardware {
	var h hardware
	if t, err := topology.ReadHost(); err == nil {
		h.topology, h.xml = t, t.HwlocXML("/")
	}
	h.xmlFile = sync.OnceValue(func() string {
		path := filepath.Join(dir, "hwloc.xml")
		if h.xml == "" || os.WriteFile(path, []byte(h.xml), 0o600) != nil {
			return ""
		}
		return path
	})
	return h
}

// locality writes which objects the CPUs touch, as in SK0:L30:CR1:HT2-3:NM0.
// Two ranks share a level if their lists for it overlap.
func (h hardware) locality(cpus topology.Set) string {
	if h.topology == nil {
		return ""
	}
	if cpus.Empty() {
		cpus = h.topology.Allowed
	}
	var parts []string
	for _, level := range []struct {
		code string
		topology.Level
	}{{"SK", topology.Package}, {"L3", topology.L3}, {"L2", topology.L2}, {"L1", topology.L1},
		{"CR", topology.Core}, {"HT", topology.Thread}, {"NM", topology.NUMA}} {
		if touched := h.topology.Touched(level.Level, cpus); !touched.Empty() {
			parts = append(parts, level.code+touched.String())
		}
	}
	return strings.Join(parts, ":")
}
