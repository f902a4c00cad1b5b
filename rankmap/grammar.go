package rankmap

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"gompiexec/topology"
)

// This file reads --map-by, --rank-by and --bind-to. Hydra and Open MPI share
// them: after a colon, a number is Hydra's count and a word is Open MPI's
// qualifier. Letter case matters only in the names of files and devices.

// ParseCount reads a decimal number within bounds. Its error continues a sentence.
func ParseCount(text string, least, most int) (int, error) {
	n, err := strconv.ParseUint(text, 10, 31)
	if err != nil || int(n) < least || int(n) > most {
		return 0, fmt.Errorf("must be a whole number from %d to %d, not %q", least, most, text)
	}
	return int(n), nil
}

const objectNames = "hwthread, core, l1cache to l5cache, numa, socket"

func parseLevel(name string) topology.Level {
	switch name = strings.ToLower(name); name {
	case "hwthread", "hwthreads", "hwt", "thread", "threads":
		return topology.Thread
	case "core", "cores":
		return topology.Core
	case "l1cache", "l2cache", "l3cache", "l4cache", "l5cache":
		return topology.L1 + topology.Level(name[1]-'1')
	case "l1dcache", "l2dcache", "l3dcache", "l1ucache", "l2ucache", "l3ucache", "l4ucache", "l5ucache": // Hydra's data and unified ones
		return parseLevel(name[:2] + "cache")
	case "numa", "ldoms", "ldom":
		return topology.NUMA
	case "socket", "sockets", "package", "skt":
		return topology.Package
	case "machine", "board":
		return topology.Machine
	}
	return 0
}

// MapByFile is a file that --map-by names, which the caller must read.
type MapByFile struct {
	Path       string
	IsRankfile bool // else it lists a host for each rank
}

// SetMapBy reads the value of --map-by.
func (p *Policy) SetMapBy(text string) (file MapByFile, err error) {
	words := strings.Split(text, ":")
	name, words := strings.ToLower(words[0]), words[1:]
	if name != "" {
		p.MapIsGiven, p.Device = true, ""
		p.Spread, p.MapTo, p.MapStride, p.PerObject, p.Span = FillSlots, 0, 0, 0, false
	}
	switch {
	case name == "" || name == "slot":
	case name == "node":
		p.Spread = CycleHosts
	case name == "seq":
		p.Spread = OnePerEntry
	case name == "rankfile":
		file.IsRankfile = true
	case name == "none": // Hydra's default
	case name == "dist":
		p.Device = "auto"
	case strings.HasPrefix(name, "pe-list="):
		words = append(words, name)
	case name == "ppr":
		if err := p.setPerObject(words); err != nil {
			return file, err
		}
		words = words[2:]
	default:
		p.MapTo = parseLevel(name)
		if p.MapTo == 0 {
			return file, fmt.Errorf("cannot map by %q\nhint: use slot, node, seq, %s, ppr:N:OBJECT, dist or rankfile", name, objectNames)
		}
	}
	for _, word := range rejoinAddresses(words) {
		if err := p.qualifyMapping(word, &file); err != nil {
			return file, err
		}
	}
	if file.IsRankfile && file.Path == "" {
		return file, errors.New("rankfile needs :FILE=PATH")
	}
	return file, nil
}

func (p *Policy) setPerObject(words []string) (err error) {
	if len(words) < 2 {
		return errors.New("ppr needs a count and an object, as in ppr:2:socket")
	}
	if p.PerObject, err = ParseCount(words[0], 1, MaxRanksPerHost); err != nil {
		return fmt.Errorf("ppr's count %w", err)
	}
	// Open MPI takes any start of an object's name.
	for _, name := range []string{"node", "hwthread", "core", "socket", "l1cache", "l2cache", "l3cache", "numa", "package"} {
		if p.MapTo == 0 && words[1] != "" && strings.HasPrefix(name, strings.ToLower(words[1])) {
			p.MapTo = cmp.Or(parseLevel(name), topology.Machine)
		}
	}
	p.MapTo = cmp.Or(p.MapTo, parseLevel(words[1]))
	if p.MapTo == 0 {
		return fmt.Errorf("%q is not an object\nhint: use node, %s", words[1], objectNames)
	}
	return nil
}

// rejoinAddresses undoes the split of a PCI address, as in DEVICE=0000:82:00.0.
// It also splits qualifiers at commas, which Open MPI 4 allows.
func rejoinAddresses(words []string) []string {
	var qualifiers []string
	for _, word := range words {
		last := len(qualifiers) - 1
		head, _, _ := strings.Cut(word, ",")
		lower := strings.ToLower(word)
		switch {
		case last >= 0 && strings.HasPrefix(strings.ToLower(qualifiers[last]), "device=") && strings.Trim(head, "0123456789abcdefABCDEF.") == "":
			qualifiers = append(qualifiers[:last], strings.Split(qualifiers[last]+":"+word, ",")...)
		case word == "":
		case strings.HasPrefix(lower, "pe-list=") || strings.HasPrefix(lower, "file="):
			qualifiers = append(qualifiers, word)
		default:
			qualifiers = append(qualifiers, strings.Split(word, ",")...)
		}
	}
	return qualifiers
}

func (p *Policy) qualifyMapping(word string, file *MapByFile) (err error) {
	key, value, _ := strings.Cut(word, "=")
	switch strings.ToUpper(key) {
	case "PE":
		p.Unit = Cores
		if p.CPUsPerRank, err = ParseCount(value, 1, topology.MaxIndex); err != nil {
			err = fmt.Errorf("PE %w", err)
		}
	case "PE-LIST":
		p.CPUSet, err = topology.ParseList(value)
	case "ORDERED":
		p.Bind = Bind{To: EachListed}
	case "INHERIT": // as spawns do anyway
	case "SPAN":
		p.Span = true
	case "OVERSUBSCRIBE":
		p.Oversubscribe = Allow
	case "NOOVERSUBSCRIBE":
		p.Oversubscribe = Refuse
	case "NOLOCAL":
		p.SkipLocal = true
	case "HWTCPUS":
		p.ThreadsAsCPUs = true
	case "CORECPUS":
		p.ThreadsAsCPUs = false
	case "FILE":
		if file.Path = value; !file.IsRankfile && p.Spread != OnePerEntry {
			err = errors.New("FILE goes with rankfile or seq")
		}
	case "DEVICE":
		if p.Device == "" || value == "" {
			return errors.New("DEVICE goes with dist, as in dist:DEVICE=mlx5_0")
		}
		p.Device = value
	default:
		if p.MapStride, err = ParseCount(word, 1, topology.MaxIndex); err != nil || p.MapTo == 0 {
			err = fmt.Errorf("unknown qualifier %q\nhint: use PE=N, SPAN, OVERSUBSCRIBE, NOOVERSUBSCRIBE, NOLOCAL, HWTCPUS, FILE=PATH or DEVICE=NAME", word)
		}
	}
	return err
}

// SetRankBy reads the value of --rank-by.
func (p *Policy) SetRankBy(text string) error {
	words := strings.FieldsFunc(strings.ToLower(text), func(r rune) bool { return r == ':' || r == ',' })
	var r Ranking
	for i, word := range words {
		switch {
		case word == "fill" || word == "span":
			r.Fill, r.Span = word == "fill", word == "span"
			r.ByMapTo = r.By == 0
		case i == 0 && word == "slot":
			r.BySlot = true
		case i == 0 && word == "node":
			r.ByHost = true
		case i == 0 && parseLevel(word) != 0:
			r.By = parseLevel(word)
		default:
			return fmt.Errorf("cannot rank by %q\nhint: use slot, node, fill, span, or one of %s with :fill or :span", word, objectNames)
		}
	}
	if len(words) == 0 {
		return errors.New("the policy is missing")
	}
	r.BySlot = r.BySlot || !r.ByHost && !r.Span
	p.Ranking = r
	return nil
}

// SetBindTo reads the value of --bind-to.
func (p *Policy) SetBindTo(text string) (err error) {
	name, rest, _ := strings.Cut(text, ":")
	b := Bind{Level: parseLevel(name)}
	switch name = strings.ToLower(name); {
	case b.Level != 0:
		b.To = Objects
	case name == "none":
		b.To = Nothing
	case name == "rr":
		b.To = EachCPU
	case name == "cpu-list" || name == "cpulist":
		b.To = Nothing // which leaves them the whole of CPUSet
	case name == "user":
		b.To = CPULists
		b.Lists, err = parseEach(rest, ",", func(cpus string) (topology.Set, error) {
			return topology.ParseList(strings.ReplaceAll(cpus, "+", ","))
		})
		rest = ""
	case name == "pci" && rest != "":
		b.To, b.Device, rest = NearDevice, rest, ""
	case name == "gpu" || name == "ib" || name == "eth":
		b.To, b.Device = NearDevice, name
	case name == "en":
		b.To, b.Device = NearDevice, "eth"
	case name == "hfi" || name == "hsn":
		b.To, b.Device = NearDevice, "ib"
	case name != "" || rest == "":
		return fmt.Errorf("cannot bind to %q\nhint: use none, %s, rr, user:LIST, gpu, ib, eth or pci:ADDRESS", name, objectNames)
	}
	for _, word := range strings.FieldsFunc(strings.ToLower(rest), func(r rune) bool { return r == ':' || r == ',' }) {
		switch word {
		case "overload-allowed", "overload":
			b.Overload = true
		case "no-overload":
			p.Oversubscribe = Refuse
		case "ordered":
			if b.To != Nothing || name == "none" {
				return errors.New("ordered goes with cpu-list")
			}
			b.To = EachListed
		case "if-supported":
			b.IfSupported = true
		default:
			if b.Count, err = ParseCount(word, 1, topology.MaxIndex); err != nil || b.To != Objects {
				return fmt.Errorf("unknown qualifier %q\nhint: an object takes a count, overload-allowed or if-supported", word)
			}
		}
	}
	p.Bind = b
	return err
}

// parseEach reads one set for each local rank. None may be empty.
func parseEach(text, separator string, parse func(string) (topology.Set, error)) ([]topology.Set, error) {
	var sets []topology.Set
	for item := range strings.SplitSeq(text, separator) {
		set, err := parse(item)
		if err != nil {
			return nil, err
		}
		if set.Empty() {
			return nil, fmt.Errorf("%q names nothing", item)
		}
		sets = append(sets, set)
	}
	return sets, nil
}
