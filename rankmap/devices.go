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

// label is what Binding.Devices calls it.
func (c choice) label() string {
	if c.Kind == topology.Fabric || c.Kind == topology.Ethernet {
		return c.name()
	}
	return cmp.Or(strings.TrimSuffix(c.Address+"/"+c.Part, "/"), c.word)
}

// deviceDealer deals a host's devices to ranks that have their CPUs.
type deviceDealer struct {
	hardware
	host     Host
	members  []Member
	bindings []Binding
}

// wants returns how many devices of a kind each rank needs, and the most.
func (h deviceDealer) wants(count func(*Policy) int) (each []int, most int) {
	for _, m := range h.members {
		each, most = append(each, count(m.Policy)), max(most, count(m.Policy))
	}
	return each, most
}

// nearest chooses so many devices for each rank, nearest first, and among
// equals the least used. With even, no device gets two ranks more than another:
// sharing a GPU costs more than crossing a socket does.
func (h deviceDealer) nearest(devices []choice, each []int, even bool) [][]int {
	bindings := h.bindings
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
	total := 0
	for _, count := range each {
		total += count
	}
	for _, b := range h.host.Held {
		for d, device := range devices {
			if slices.Contains(b.Devices, device.label()) {
				load[d]++
				total++
			}
		}
	}
	quota, extras := total/len(devices), total%len(devices)
	for _, held := range load {
		extras -= max(0, held-quota)
	}
	for _, tier := range append(slices.Sorted(maps.Keys(tiers)), math.MaxInt) {
		for _, rank := range order {
			for len(chosen[rank]) < each[rank] {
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
				load[best]++
				if load[best] > quota {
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
