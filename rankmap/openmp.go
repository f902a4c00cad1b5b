package rankmap

import (
	"strconv"
	"strings"

	"gompiexec/topology"
)

// planThreads gives OpenMP a thread for each core of a rank, or for each hardware thread if
// its policy counts those. Ranks with the same CPUs divide them.
func (h hardware) planThreads(bindings []Binding) {
	level, _ := h.policy.seatSize()
	sharers := map[string][]int{}
	for i, b := range bindings {
		key := b.CPUs.String()
		sharers[key] = append(sharers[key], i)
	}
	for _, locals := range sharers {
		cpus := h.cpusOf(bindings[locals[0]])
		var units []topology.Set
		for _, unit := range meeting(h.topology.Objects(level), cpus) {
			units = append(units, unit.And(cpus))
		}
		for nth, i := range locals {
			own := share(units, nth, len(locals))
			bindings[i].Defaults = []string{"OMP_NUM_THREADS=" + strconv.Itoa(len(own))}
			if !bindings[i].CPUs.Empty() {
				bindings[i].Defaults = append(bindings[i].Defaults, "OMP_PLACES="+places(own))
			}
		}
	}
}

func places(units []topology.Set) string {
	places := make([]string, len(units))
	for i, unit := range units {
		var cpus []string
		for cpu := range unit.All() {
			cpus = append(cpus, strconv.Itoa(cpu))
		}
		places[i] = "{" + strings.Join(cpus, ",") + "}"
	}
	return strings.Join(places, ",")
}
