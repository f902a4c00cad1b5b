package rankmap

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"gompiexec/topology"
)

func (h deviceDealer) giveGPUs() error {
	bindings, env := h.bindings, h.host.Env
	each, most := h.wants(func(p *Policy) int { return p.GPUsPerRank })
	if most == 0 {
		return nil
	}
	vendor, gpus := h.visibleGPUs(env)
	switch {
	case vendor == "":
		return errors.New("--gpus-per-rank needs NVIDIA, AMD or Intel GPUs, and this job may use none\nhint: --show-topology shows the devices")
	case most > 1 && slices.ContainsFunc(gpus, choice.isMIG):
		return errors.New("CUDA gives a process only one MIG instance\nhint: use --gpus-per-rank 1")
	case len(gpus) < most:
		return fmt.Errorf("a rank needs %d GPUs, but this job may use only %d\nhint: lower --gpus-per-rank, or widen any inherited list of visible devices",
			most, len(gpus))
	}
	for i, chosen := range h.nearest(gpus, each, true) {
		if chosen == nil {
			continue
		}
		words := make([]string, len(chosen))
		for j, gpu := range chosen {
			words[j] = gpus[gpu].word
			bindings[i].Devices = append(bindings[i].Devices, gpus[gpu].label())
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
			if device.Kind == topology.GPU && device.Vendor == vendor {
				gpus = append(gpus, choice{device, strconv.Itoa(len(gpus))})
			}
		}
		// ROCm cannot be told to number by address, and MIG upsets CUDA's numbers.
		if vendor == topology.AMD || slices.ContainsFunc(gpus, func(g choice) bool { return g.Divided || g.isMIG() }) {
			for i := range gpus {
				gpus[i].word = cmp.Or(gpus[i].UUID, gpus[i].word)
			}
		}
		switch {
		case gpus == nil:
		case vendor == topology.NVIDIA:
			return vendor, slices.DeleteFunc(within(gpus, env, cudaDevices, true), func(g choice) bool { return g.Divided })
		case vendor == topology.Intel && hasWholeCards(env):
			return vendor, within(gpus, env, intelDevices, true)
		case vendor == topology.Intel:
			return vendor, within(tilesOf(gpus), env, intelDevices, true)
		default: // HIP's list indexes what ROCr's leaves
			return vendor, within(within(gpus, env, rocrDevices, true), env, hipVariable(env), false)
		}
	}
	return "", nil
}

func (c choice) isMIG() bool { return strings.HasPrefix(cmp.Or(c.UUID, c.word), "MIG-") }

// hasWholeCards reports whether Level Zero's list counts cards. By default it counts tiles;
// only a list for cards can name a tile as CARD.TILE.
func hasWholeCards(env map[string]string) bool {
	return env[intelHierarchy] == "COMPOSITE" || env[intelHierarchy] == "" && strings.Contains(env[intelDevices], ".")
}

func tilesOf(cards []choice) (tiles []choice) {
	for _, card := range cards {
		for tile := range max(1, card.Tiles) {
			if card.Tiles > 1 {
				card.Part = strconv.Itoa(tile)
			}
			tiles = append(tiles, choice{card.Device, strconv.Itoa(len(tiles))})
		}
	}
	return tiles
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
		hierarchy := cmp.Or(env[intelHierarchy], "FLAT")
		if hasWholeCards(env) {
			hierarchy = "COMPOSITE"
		}
		return []string{intelDevices + "=" + list, "ZE_ENABLE_PCI_ID_DEVICE_ORDER=1", intelHierarchy + "=" + hierarchy}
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
