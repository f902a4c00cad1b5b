package rankmap

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strings"

	"gompiexec/topology"
)

const (
	cudaDevices    = "CUDA_VISIBLE_DEVICES"
	rocrDevices    = "ROCR_VISIBLE_DEVICES"
	hipDevices     = "HIP_VISIBLE_DEVICES"
	intelDevices   = "ZE_AFFINITY_MASK"
	intelHierarchy = "ZE_FLAT_DEVICE_HIERARCHY"
	ucxDevices     = "UCX_NET_DEVICES"
)

// deviceVariables limit which devices ranks may get.
var deviceVariables = []string{cudaDevices, rocrDevices, hipDevices, intelDevices, intelHierarchy, ucxDevices}

// DeviceEnv picks those from an environment.
func DeviceEnv(variables []string) map[string]string {
	env := map[string]string{}
	for _, variable := range variables {
		if name, value, _ := strings.Cut(variable, "="); slices.Contains(deviceVariables, name) {
			env[name] = value
		}
	}
	return env
}

// choice is a device as its variable names it.
type choice struct {
	topology.Device
	word string
}

// nearest chooses so many devices for each rank, nearest first, and among
// equals the least used. With even, no device gets two ranks more than another:
// sharing a GPU costs more than crossing a socket does.
func (h hardware) nearest(bindings []Binding, devices []choice, each int, even bool) [][]int {
	distances := make([][]int, len(bindings))
	tiers := map[int]bool{}
	for i, b := range bindings {
		if i > 0 && b.CPUs.Equal(bindings[i-1].CPUs) {
			distances[i] = distances[i-1]
			continue
		}
		for _, device := range devices {
			distance := h.topology.Distance(h.cpusOf(b), device.CPUs)
			distances[i] = append(distances[i], distance)
			tiers[distance] = true
		}
	}
	// Ranks that span several NUMA nodes have more to choose from, so they go last.
	order, reach := make([]int, len(bindings)), make([]int, len(bindings))
	for i, b := range bindings {
		order[i], reach[i] = i, h.topology.NodesOf(h.cpusOf(b)).Len()
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(reach[a], reach[b]) })

	chosen, load := make([][]int, len(bindings)), make([]int, len(devices))
	quota, extras := len(bindings)*each/len(devices), len(bindings)*each%len(devices)
	for _, tier := range append(slices.Sorted(maps.Keys(tiers)), math.MaxInt) {
		for _, rank := range order {
			for len(chosen[rank]) < each {
				best := -1
				for d := range devices {
					full := even && tier < math.MaxInt && (load[d] > quota || load[d] == quota && extras <= 0)
					if !full && distances[rank][d] <= tier && !slices.Contains(chosen[rank], d) && (best < 0 || load[d] < load[best]) {
						best = d
					}
				}
				if best < 0 {
					break
				}
				if load[best]++; load[best] > quota {
					extras--
				}
				chosen[rank] = append(chosen[rank], best)
			}
		}
	}
	for _, list := range chosen {
		slices.Sort(list)
	}
	return chosen
}
