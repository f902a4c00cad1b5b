package rankmap

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"gompiexec/topology"
)

// This file reads the placement settings of PALS, srun, Flux and Intel MPI, and
// those that only Hydra has.

// SetCPUBind reads PALS's and srun's --cpu-bind, and reports whether the value
// asks to see the result.
func (p *Policy) SetCPUBind(text string) (verbose bool, err error) {
	text = strings.ToLower(text)
	if first, rest, _ := strings.Cut(text, ","); first == "verbose" || first == "v" || first == "quiet" || first == "q" {
		verbose, text = first[0] == 'v', rest
	}
	name, value, _ := strings.Cut(text, ":")
	b := Bind{To: CPULists}
	switch name {
	case "":
		b = p.Bind
	case "none", "no":
		b.To = Nothing
	case "depth":
		b = Bind{To: Objects, Level: topology.Core}
	case "list":
		b.Lists, err = parseEach(value, ":", topology.ParseList)
	case "mask":
		b.Lists, err = parseEach(value, ":", topology.ParseMask)
	case "map_cpu":
		b.Lists, err = parseEach(value, ",", topology.ParseList)
	case "mask_cpu":
		b.Lists, err = parseEach(value, ",", topology.ParseMask)
	default:
		if b = (Bind{To: Objects, Level: parseLevel(text)}); b.Level == 0 {
			err = fmt.Errorf("cannot bind to %q\nhint: use none, numa, socket, core, thread, depth, list:CPUS, mask:MASKS, map_cpu:CPUS or mask_cpu:MASKS", text)
		}
	}
	p.Bind = b
	return verbose, err
}

// SetMemory reads Hydra's -membind and PALS's --mem-bind.
func (p *Policy) SetMemory(text string) (err error) {
	name, value, _ := strings.Cut(strings.ToLower(text), ":")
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
		m.Nodes, err = parseEach(value, ":", topology.ParseMask)
	case "nexttouch":
		err = errors.New("the Linux kernel has no next-touch policy\nhint: use firsttouch")
	default:
		err = fmt.Errorf("unknown policy %q\nhint: use none, local, firsttouch, bind:NODES, interleave:NODES, list:NODES or mask:MASKS", name)
	}
	p.Memory = m
	return err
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

// SetIntelPinning reads Intel MPI's I_MPI_PIN variables.
func (p *Policy) SetIntelPinning(getenv func(string) string) error {
	value := func(name string) string { return strings.ToLower(getenv(name)) }
	switch value("I_MPI_PIN") {
	case "0", "off", "no", "disable":
		p.Bind.To = Nothing
		return nil
	}
	if domain := value("I_MPI_PIN_DOMAIN"); domain != "" {
		if err := p.setIntelDomain(domain, getenv("OMP_NUM_THREADS")); err != nil {
			return fmt.Errorf("I_MPI_PIN_DOMAIN: %w", err)
		}
	} else if list := value("I_MPI_PIN_PROCESSOR_LIST"); list != "" {
		if err := p.setIntelProcessors(list); err != nil {
			return fmt.Errorf("I_MPI_PIN_PROCESSOR_LIST: %w", err)
		}
	}
	switch order := value("I_MPI_PIN_ORDER"); order {
	case "", "range", "compact", "bunch":
	case "scatter", "spread":
		if p.Bind.To == Objects || p.CPUsPerRank > 0 {
			p.MapTo, p.Ranking.ByMapTo, p.Ranking.Fill = topology.Package, order == "spread", order == "spread"
		}
	default:
		return fmt.Errorf("I_MPI_PIN_ORDER: unknown order %q\nhint: use range, compact, bunch, scatter or spread", order)
	}
	return nil
}

func (p *Policy) setIntelDomain(domain, ompThreads string) (err error) {
	domain = strings.TrimSuffix(strings.TrimSuffix(domain, ":compact"), ":platform")
	if domain == "omp" {
		if domain, _, _ = strings.Cut(ompThreads, ","); domain == "" {
			domain = "node"
		}
	}
	switch masks, isList := strings.CutPrefix(domain, "["); {
	case isList:
		p.Bind.To = CPULists
		p.Bind.Lists, err = parseEach(strings.TrimSuffix(masks, "]"), ",", topology.ParseMask)
	case domain == "auto":
		p.Bind.To = Shares
	case domain == "node":
		p.Bind.To = Nothing
	case domain == "sock":
		err = p.SetBindTo("socket")
	case domain == "cache":
		err = p.SetBindTo("l3cache")
	case domain == "cache1" || domain == "cache2" || domain == "cache3":
		err = p.SetBindTo("l" + domain[len("cache"):] + "cache")
	case parseLevel(domain) != 0:
		err = p.SetBindTo(domain)
	default:
		if p.CPUsPerRank, err = ParseCount(domain, 1, topology.MaxIndex); err != nil {
			err = fmt.Errorf("unknown domain %q\nhint: use auto, omp, core, socket, numa, cache1 to cache3, a number or [MASKS]", domain)
		}
		p.Bind.Overload = true
	}
	return err
}

func (p *Policy) setIntelProcessors(list string) error {
	switch list {
	case "all":
		return p.SetBindTo("hwthread")
	case "allcores":
		return p.SetBindTo("core")
	case "allsocks":
		return p.SetBindTo("socket")
	}
	cpus, err := topology.ParseNumbers(list, topology.MaxIndex)
	p.Bind = Bind{To: CPULists}
	for _, cpu := range cpus {
		p.Bind.Lists = append(p.Bind.Lists, topology.NewSet(cpu))
	}
	return err
}
