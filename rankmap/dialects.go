package rankmap

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"gompiexec/topology"
)

// This file reads the placement settings of PALS, srun and Flux, and
// those that only Hydra has.

// SetCPUBind reads PALS's and srun's --cpu-bind, and reports whether the value
// asks to see the result.
func (p *Policy) SetCPUBind(text string) (verbose bool, err error) {
	text, verbose = cutVerbosity(text)
	name, value, _ := strings.Cut(text, ":")
	b := Bind{To: CPULists}
	switch name {
	case "":
		b = p.Bind
	case "none", "no":
		b.To = Nothing
	case "depth":
		b, p.CPUsPerRank = Bind{}, max(1, p.CPUsPerRank)
		if p.CPUsPerRank == 1 {
			p.Unit = KernelThreads
		}
	case "list":
		b.Lists, err = parseEach(value, ":", topology.ParseList)
	case "mask":
		b.Lists, err = parseMasks(value)
	case "map_cpu":
		b.Lists, err = parseEach(value, ",", topology.ParseList)
	case "mask_cpu":
		b.Lists, err = parseEach(value, ",", topology.ParseMask)
	default:
		b = Bind{To: Objects, Level: parseLevel(text)}
		if b.Level == 0 {
			err = fmt.Errorf("cannot bind to %q\nhint: use none, numa, socket, core, thread, depth, list:CPUS, mask:MASKS, map_cpu:CPUS or mask_cpu:MASKS", text)
		}
	}
	p.Bind = b
	return verbose, err
}

func cutVerbosity(text string) (rest string, verbose bool) {
	text = strings.ToLower(text)
	if first, rest, _ := strings.Cut(text, ","); first == "verbose" || first == "v" || first == "quiet" || first == "q" {
		return rest, first[0] == 'v'
	}
	return text, false
}

// parseMasks takes commas between ranks, as PALS's manual has, and colons, as its users do.
func parseMasks(text string) ([]topology.Set, error) {
	if strings.Contains(text, ":") {
		return parseEach(text, ":", topology.ParseMask)
	}
	return parseEach(text, ",", topology.ParseMask)
}

// SetMemory reads Hydra's -membind and PALS's --mem-bind, and reports as SetCPUBind does.
func (p *Policy) SetMemory(text string) (verbose bool, err error) {
	text, verbose = cutVerbosity(text)
	name, value, _ := strings.Cut(text, ":")
	m := Memory{Set: true, Mode: topology.MemoryBind}
	switch name {
	case "none":
		m.Set = false
	case "firsttouch":
		m.Mode = topology.MemoryFirstTouch
	case "local":
	case "bind", "interleave":
		if name == "interleave" {
			m.Mode = topology.MemoryInterleave
		}
		if value != "" {
			m.Nodes, err = parseEach(value, ":", topology.ParseList)
		}
	case "list":
		m.Nodes, err = parseEach(value, ":", topology.ParseList)
	case "mask":
		m.Nodes, err = parseMasks(value)
	case "nexttouch":
		err = errors.New("the Linux kernel has no next-touch policy\nhint: use firsttouch")
	default:
		err = fmt.Errorf("unknown policy %q\nhint: use none, local, firsttouch, bind:NODES, interleave:NODES, list:NODES or mask:MASKS", name)
	}
	p.Memory = m
	return verbose, err
}

// SetDistribution reads srun's -m: how ranks go over hosts, then over packages.
func (p *Policy) SetDistribution(text string) (err error) {
	overHosts, overPackages, _ := strings.Cut(strings.ToLower(text), ":")
	p.Plane = 0
	switch size, isPlane := strings.CutPrefix(overHosts, "plane="); {
	case overHosts == "block" || overHosts == "*":
		p.Spread = FillSlots
	case overHosts == "cyclic":
		p.Spread = CycleHosts
	case overHosts == "arbitrary":
		p.Spread = OnePerEntry
	case isPlane:
		p.Spread = CycleHosts
		if p.Plane, err = ParseCount(size, 1, MaxRanksPerHost); err != nil {
			return fmt.Errorf("the plane %w", err)
		}
	default:
		return fmt.Errorf("unknown distribution %q\nhint: use block, cyclic, plane=N or arbitrary", overHosts)
	}
	switch overPackages {
	case "", "*", "block":
	case "cyclic":
		p.MapTo = topology.Package
	default:
		return fmt.Errorf("unknown distribution over packages %q\nhint: use block or cyclic", overPackages)
	}
	return nil
}

// SetTaskmap reads Flux's --taskmap.
func (p *Policy) SetTaskmap(text string) error {
	switch name, value, hasValue := strings.Cut(text, ":"); {
	case name == "block" && !hasValue, name == "cyclic" && !hasValue:
		return p.SetDistribution(name)
	case name == "cyclic":
		return p.SetDistribution("plane=" + value)
	case name == "manual":
		var blocks [][]int
		if err := json.Unmarshal([]byte(value), &blocks); err != nil {
			return errors.New("manual needs a list of [first host, hosts, ranks each, repeats]")
		}
		return p.setHostBlocks(blocks, 4)
	}
	return fmt.Errorf("unknown task map %q\nhint: use block, cyclic, cyclic:N or manual:MAP", text)
}

// SetRankmap reads Hydra's -rankmap: a host index for each rank, or
// (vector,(first host,hosts,ranks each),...).
func (p *Policy) SetRankmap(text string) error {
	var blocks [][]int
	vector, isVector := strings.CutPrefix(text, "(vector,")
	if !isVector {
		vector = "(" + strings.ReplaceAll(text, ",", ",1,1),(") + ",1,1))"
	}
	if json.Unmarshal([]byte(strings.NewReplacer("(", "[", ")", "]").Replace("("+vector)), &blocks) != nil {
		return errors.New("a rank map is like 1,0,1 or (vector,(0,2,4))")
	}
	return p.setHostBlocks(blocks, 3)
}

func (p *Policy) setHostBlocks(blocks [][]int, fields int) error {
	p.Spread, p.HostOrder = ListedHosts, nil
	size := 0
	for _, block := range blocks {
		if len(block) != fields || block[0] < 0 || block[0] > MaxRanks {
			return fmt.Errorf("each block needs %d numbers, none of them negative", fields)
		}
		ranks := 1
		for _, factor := range block[1:] {
			if factor < 1 || factor > MaxRanks || size+ranks*factor > MaxRanks {
				return fmt.Errorf("the counts of a block must be positive, and make at most %d ranks", MaxRanks)
			}
			ranks *= factor
		}
		size += ranks
		for i := range ranks / block[2] {
			p.HostOrder = p.HostOrder.Append(Run{Host: block[0] + i%block[1], Count: block[2]})
		}
	}
	if size == 0 {
		return errors.New("the map is empty")
	}
	return nil
}
