package rankmap

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"gompiexec/topology"
)

// RankfileLine is what a rankfile says of one rank.
type RankfileLine struct {
	Host  string // a name, or +nK for the Kth host of the list
	Slots []Slot // none leaves the rank unbound
}

// Slot is cores by logical number: of the host, or of one package.
type Slot struct {
	Package int          // -1 for the host
	Cores   topology.Set // empty for all
}

// RankfileParser reads the lines of an Open MPI rankfile, such as
// "rank 0=hostA slot=1:0-2".
type RankfileParser struct {
	lines map[int]RankfileLine
}

// Add reads one line.
func (p *RankfileParser) Add(text string) error {
	words := strings.Fields(strings.ReplaceAll(text, "=", " = "))
	hasSlot := len(words) > 6 && strings.EqualFold(words[4], "slot") && words[5] == "="
	if len(words) != 4 && !hasSlot || !strings.EqualFold(words[0], "rank") || words[2] != "=" {
		return errors.New(`a line is "rank N=HOST slot=CORES"`)
	}
	rank, err := ParseCount(words[1], 0, MaxRanks-1)
	if err != nil {
		return fmt.Errorf("the rank %w", err)
	}
	if _, twice := p.lines[rank]; twice {
		return fmt.Errorf("rank %d is given twice", rank)
	}
	line := RankfileLine{Host: words[3]}
	if hasSlot {
		if line.Slots, err = parseSlots(words[6:]); err != nil {
			return err
		}
	}
	if p.lines == nil {
		p.lines = map[int]RankfileLine{}
	}
	p.lines[rank] = line
	return nil
}

// parseSlots reads lists such as "0-3", "1:0-2,4", "0:*" and "0:1;1:1".
func parseSlots(words []string) ([]Slot, error) {
	var slots []Slot
	for list := range strings.SplitSeq(strings.Join(words, " "), ";") {
		slot := Slot{Package: -1}
		for item := range strings.SplitSeq(list, ",") {
			var err error
			if number, cores, found := strings.Cut(item, ":"); found {
				if slot.Package, err = ParseCount(strings.TrimSpace(number), 0, topology.MaxIndex); err != nil {
					return nil, fmt.Errorf("the package %w", err)
				}
				item = cores
			}
			if slot.Cores = nil; strings.TrimSpace(item) != "*" {
				if slot.Cores, err = topology.ParseList(item); err != nil {
					return nil, err
				}
			}
			slots = append(slots, slot)
		}
	}
	return slots, nil
}

// Lines returns the lines in rank order. The ranks must have no gap.
func (p *RankfileParser) Lines() ([]RankfileLine, error) {
	if len(p.lines) == 0 {
		return nil, errors.New("it places no rank")
	}
	lines := make([]RankfileLine, len(p.lines))
	for i, rank := range slices.Sorted(maps.Keys(p.lines)) {
		if rank != i {
			return nil, fmt.Errorf("it has no line for rank %d", i)
		}
		lines[i] = p.lines[rank]
	}
	return lines, nil
}

func (h hardware) rankfileCPUs(ranks []int) ([]topology.Set, error) {
	lines := h.policy.Rankfile
	cpus := make([]topology.Set, len(ranks))
	for i, rank := range ranks {
		if rank >= len(lines) {
			return nil, fmt.Errorf("the rankfile has no line for rank %d\nhint: use -n %d, or add lines", rank, len(lines))
		}
		for _, slot := range lines[rank].Slots {
			slotCPUs, err := h.slotCPUs(slot)
			if err != nil {
				return nil, fmt.Errorf("rank %d: %w", rank, err)
			}
			cpus[i] = cpus[i].Or(slotCPUs)
		}
	}
	if h.policy.Bind.To == Nothing {
		return nil, nil
	}
	return cpus, nil
}

func (h hardware) slotCPUs(slot Slot) (topology.Set, error) {
	const hint = "\nhint: a rankfile has logical numbers, which --show-topology shows"
	level := h.policy.cpuLevel()
	scope, cores := h.topology.Online, h.topology.Objects(level)
	if slot.Package >= 0 {
		packages := h.topology.Objects(topology.Package)
		if slot.Package >= len(packages) {
			return nil, fmt.Errorf("there is no package %d, only 0 to %d"+hint, slot.Package, len(packages)-1)
		}
		scope = packages[slot.Package]
		cores = meeting(cores, scope)
	}
	parts := []topology.Set{scope}
	if !slot.Cores.Empty() {
		parts = nil
	}
	for n := range slot.Cores.All() {
		if n >= len(cores) {
			return nil, fmt.Errorf("there is no %s %d, only 0 to %d"+hint, level, n, len(cores)-1)
		}
		parts = append(parts, cores[n])
	}
	for _, part := range parts {
		if !part.Meets(h.usable) {
			return nil, h.checkUsable(part)
		}
	}
	return union(parts).And(h.usable), nil
}
