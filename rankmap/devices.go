package rankmap

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"gompiexec/topology"
)

const (
	cudaDevices  = "CUDA_VISIBLE_DEVICES"
	rocrDevices  = "ROCR_VISIBLE_DEVICES"
	hipDevices   = "HIP_VISIBLE_DEVICES"
	intelDevices = "ZE_AFFINITY_MASK"
	ucxDevices   = "UCX_NET_DEVICES"
)

// DeviceVariables names the variables that limit which devices ranks may get.
func DeviceVariables() []string {
	return []string{cudaDevices, rocrDevices, hipDevices, intelDevices, ucxDevices}
}

// choice is a device as its variable names it.
type choice struct {
	topology.Device
	word string
}

func (h hardware) giveGPUs(bindings []Binding, env map[string]string) error {
	each := h.policy.GPUsPerRank
	if each == 0 {
		return nil
	}
	vendor, gpus := h.visibleGPUs(env)
	switch {
	case vendor == "":
		return errors.New("--gpus-per-rank needs NVIDIA, AMD or Intel GPUs, and this job may use none\nhint: --show-topology shows the devices")
	case len(gpus) < each:
		return fmt.Errorf("a rank needs %d GPUs, but this job may use only %d\nhint: lower --gpus-per-rank, or widen any inherited list of visible devices",
			each, len(gpus))
	}
	for i, chosen := range h.nearest(bindings, gpus, each, true) {
		words := make([]string, len(chosen))
		for j, gpu := range chosen {
			words[j] = gpus[gpu].word
			bindings[i].Devices = append(bindings[i].Devices, cmp.Or(gpus[gpu].Address, words[j]))
		}
		bindings[i].Env = append(bindings[i].Env, gpuVariables(vendor, words, env)...)
	}
	return nil
}

// visibleGPUs returns the GPUs of one vendor, inside any inherited list. Intel
// comes last, since a host with other GPUs often has Intel's for its display.
func (h hardware) visibleGPUs(env map[string]string) (topology.Vendor, []choice) {
	for _, vendor := range []topology.Vendor{topology.NVIDIA, topology.AMD, topology.Intel} {
		var gpus []choice
		for _, device := range h.topology.Devices {
			if device.Kind != topology.GPU || device.Vendor != vendor {
				continue
			}
			gpu := choice{device, strconv.Itoa(len(gpus))}
			if vendor == topology.AMD { // ROCm cannot be told to number by address
				gpu.word = cmp.Or(device.UUID, gpu.word)
			}
			gpus = append(gpus, gpu)
		}
		switch {
		case gpus == nil:
		case vendor == topology.NVIDIA:
			return vendor, within(gpus, env, cudaDevices, true)
		case vendor == topology.Intel:
			return vendor, within(gpus, env, intelDevices, true)
		default: // HIP's list indexes what ROCr's leaves
			return vendor, within(within(gpus, env, rocrDevices, true), env, hipVariable(env), false)
		}
	}
	return "", nil
}

// hipVariable is the one of its two lists that HIP heeds.
func hipVariable(env map[string]string) string {
	if _, ok := env[hipDevices]; ok {
		return hipDevices
	}
	return cudaDevices
}

// within narrows the GPUs to those in an inherited list of indexes or UUIDs.
// As in CUDA, the list ends at its first invalid word.
func within(gpus []choice, env map[string]string, variable string, keepWords bool) []choice {
	list, inherited := env[variable]
	if !inherited {
		return gpus
	}
	var visible []choice
	for word := range strings.SplitSeq(list, ",") {
		word = strings.TrimSpace(word)
		card, _, _ := strings.Cut(word, ".") // Intel names a tile as CARD.TILE
		i, err := strconv.Atoi(card)
		if err != nil && word != "" {
			i = slices.IndexFunc(gpus, func(g choice) bool { return strings.HasPrefix(g.UUID, word) })
		}
		var gpu choice
		switch {
		case word != "" && i >= 0 && i < len(gpus):
			gpu = gpus[i]
		case !strings.HasPrefix(word, "MIG-") && !strings.HasPrefix(word, "GPU-"):
			return visible
		}
		if keepWords || gpu.word == "" {
			gpu.word = word
		}
		if !slices.ContainsFunc(visible, func(g choice) bool { return g.word == gpu.word }) {
			visible = append(visible, gpu)
		}
	}
	return visible
}

func gpuVariables(vendor topology.Vendor, words []string, env map[string]string) []string {
	list := strings.Join(words, ",")
	switch vendor {
	case topology.NVIDIA:
		return []string{cudaDevices + "=" + list, "CUDA_DEVICE_ORDER=PCI_BUS_ID"}
	case topology.Intel:
		return []string{intelDevices + "=" + list, "ZE_ENABLE_PCI_ID_DEVICE_ORDER=1", "ZE_FLAT_DEVICE_HIERARCHY=COMPOSITE"}
	default:
		variables := []string{rocrDevices + "=" + list}
		if _, inherited := env[hipVariable(env)]; inherited {
			indexes := make([]string, len(words))
			for i := range indexes {
				indexes[i] = strconv.Itoa(i)
			}
			variables = append(variables, hipVariable(env)+"="+strings.Join(indexes, ","))
		}
		return variables
	}
}

func (h hardware) giveNICs(bindings []Binding, env map[string]string) error {
	if !h.policy.ClosestNIC {
		return nil
	}
	nics := h.usableNICs(topology.Fabric, env)
	if nics == nil {
		nics = h.usableNICs(topology.Ethernet, env)
	}
	if nics == nil {
		return fmt.Errorf("--nic-bind finds no network device that is up and that %s allows (%s)\nhint: leave out --nic-bind, or see --show-topology",
			ucxDevices, h.deviceNames())
	}
	for i, chosen := range h.nearest(bindings, nics, 1, false) {
		nic := nics[chosen[0]]
		bindings[i].Devices = append(bindings[i].Devices, nic.Names()[0])
		bindings[i].Env = append(bindings[i].Env, nicVariables(nic)...)
	}
	return nil
}

func (h hardware) usableNICs(kind topology.Kind, env map[string]string) []choice {
	var nics []choice
	for _, device := range h.topology.Devices {
		names := device.Names()
		if device.Kind != kind || device.Down || len(names) == 1 {
			continue
		}
		nic := choice{device, names[0]}
		if len(device.Fabrics) > 0 {
			nic.word += ":" + cmp.Or(device.Port, "1")
		}
		if list := env[ucxDevices]; list != "" && list != "all" {
			words := strings.Split(strings.TrimPrefix(list, "^"), ",")
			i := slices.IndexFunc(words, func(word string) bool {
				name, _, _ := strings.Cut(word, ":")
				return device.HasName(name)
			})
			if excludes := list[0] == '^'; excludes == (i >= 0) {
				continue
			} else if !excludes {
				nic.word = words[i]
			}
		}
		nics = append(nics, nic)
	}
	return nics
}

func nicVariables(nic choice) []string {
	name := nic.Names()[0]
	if strings.HasPrefix(name, "cxi") { // UCX does not drive Slingshot
		return []string{"FI_CXI_DEVICE_NAME=" + name}
	}
	variables := []string{ucxDevices + "=" + nic.word}
	if len(nic.Fabrics) > 0 {
		return append(variables, "FI_VERBS_DEVICE_NAME="+name, "PSM3_NIC="+name)
	}
	return append(variables, "FI_TCP_IFACE="+name)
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
