package rankmap

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"gompiexec/topology"
)

// This file reads Intel MPI's pinning ("Process Pinning" in its Developer Reference).

// IntelVariables is those that SetIntelPinning reads, but for OMP_NUM_THREADS.
const IntelVariables = "I_MPI_PIN I_MPI_PIN_DOMAIN I_MPI_PIN_PROCESSOR_LIST I_MPI_PIN_PROCS I_MPI_PIN_ORDER I_MPI_PIN_CELL I_MPI_PIN_PROCESSOR_EXCLUDE_LIST"

// SetIntelPinning does nothing if none of them is set.
func (p *Policy) SetIntelPinning(getenv func(string) string) (err error) {
	value := func(name string) string { return strings.ToLower(getenv(name)) }
	named := func(name string, err error) error {
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		return nil
	}
	if !slices.ContainsFunc(strings.Fields(IntelVariables), func(name string) bool { return value(name) != "" }) {
		return nil
	}
	if slices.Contains([]string{"0", "off", "no", "disable", "false"}, value("I_MPI_PIN")) {
		p.Bind.To = Nothing
		return nil
	}
	if list := value("I_MPI_PIN_PROCESSOR_EXCLUDE_LIST"); list != "" {
		if p.Excluded, err = topology.ParseList(list); err != nil {
			return named("I_MPI_PIN_PROCESSOR_EXCLUDE_LIST", err)
		}
	}
	order := cmp.Or(value("I_MPI_PIN_ORDER"), "bunch")
	if list := cmp.Or(value("I_MPI_PIN_PROCESSOR_LIST"), value("I_MPI_PIN_PROCS")); list != "" && value("I_MPI_PIN_DOMAIN") == "" {
		order, err = p.setIntelProcessors(list)
		err = named("I_MPI_PIN_PROCESSOR_LIST", err)
	} else {
		err = named("I_MPI_PIN_DOMAIN", p.setIntelDomain(cmp.Or(value("I_MPI_PIN_DOMAIN"), "auto"), getenv("OMP_NUM_THREADS")))
	}
	switch cell := value("I_MPI_PIN_CELL"); cell {
	case "core":
		p.Unit = Cores
	case "", "unit":
	default:
		return fmt.Errorf("I_MPI_PIN_CELL: %q is not unit or core", cell)
	}
	return cmp.Or(err, named("I_MPI_PIN_ORDER", p.setIntelOrder(order)))
}

// setIntelOrder matters only where ranks leave CPUs over.
func (p *Policy) setIntelOrder(order string) error {
	if !slices.Contains([]string{"range", "compact", "bunch", "scatter", "spread"}, order) {
		return fmt.Errorf("unknown order %q\nhint: use range, compact, bunch, scatter or spread", order)
	}
	if order != "compact" && (p.CPUsPerRank > 0 || p.Bind.To == Objects && p.Bind.Level <= topology.L3) {
		p.MapTo, p.Sparse = topology.Package, order == "scatter" || order == "spread"
		p.Ranking.ByMapTo, p.Ranking.Fill = order != "scatter", order != "scatter"
	}
	return nil
}

func (p *Policy) setIntelDomain(text, ompThreads string) (err error) {
	domain, layout, _ := strings.Cut(text, ":")
	unit, known := map[string]Unit{"": Threads, "compact": Threads, "platform": KernelThreads, "scatter": KernelThreads}[layout]
	if !known {
		return fmt.Errorf("unknown layout %q\nhint: use compact, platform or scatter", layout)
	}
	if domain == "omp" {
		domain, _, _ = strings.Cut(cmp.Or(ompThreads, "auto"), ",")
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
		p.Unit, p.Bind.Overload = unit, true
	}
	return err
}

// setIntelProcessors reads a list of CPUs, or [SET][:map=ORDER].
func (p *Policy) setIntelProcessors(text string) (order string, err error) {
	set, rest, _ := strings.Cut(text, ":")
	if strings.Contains(set, "=") {
		set, rest = "", set
	}
	order, hasOrder := strings.CutPrefix(rest, "map=")
	if !hasOrder && rest != "" {
		return "compact", errors.New("grain, shift and offset are not supported\nhint: list the CPUs, or use map=bunch, scatter or spread")
	}
	order = cmp.Or(order, "compact")
	if object, known := map[string]string{"all": "hwthread", "allcores": "core", "": "core", "allsocks": "socket"}[set]; known {
		return order, p.SetBindTo(object)
	}
	return order, p.setCPUNumbers(set)
}

// setCPUNumbers gives each rank one CPU of a list, in the order written.
func (p *Policy) setCPUNumbers(list string) error {
	cpus, err := topology.ParseNumbers(list, topology.MaxIndex)
	p.Bind = Bind{To: CPULists}
	for _, cpu := range cpus {
		p.Bind.Lists = append(p.Bind.Lists, topology.NewSet(cpu))
	}
	return err
}

// SetIntelBinding reads Intel's -binding, whose parameters stand for the variables.
func (p *Policy) SetIntelBinding(text, ompThreads string) error {
	variables := map[string]string{"OMP_NUM_THREADS": ompThreads}
	for parameter := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ';' }) {
		key, value, _ := strings.Cut(strings.TrimSpace(parameter), "=")
		name, known := map[string]string{"pin": "", "cell": "_CELL", "domain": "_DOMAIN", "order": "_ORDER", "map": "_PROCESSOR_LIST"}[key]
		if !known {
			return fmt.Errorf("unknown parameter %q\nhint: use pin, cell, domain, order or map, divided by ;", key)
		}
		if key == "map" && strings.Trim(value, "0123456789,-") != "" {
			value = "map=" + value
		}
		variables["I_MPI_PIN"+name] = value
	}
	return p.SetIntelPinning(func(name string) string { return variables[name] })
}
