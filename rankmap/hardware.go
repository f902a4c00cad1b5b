package rankmap

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"gompiexec/topology"
)

// hardware is a host as a policy sees it: only the CPUs that ranks may use.
type hardware struct {
	policy   *Policy
	topology *topology.Topology
	usable   topology.Set
}

func newHardware(p *Policy, t *topology.Topology) hardware {
	h := hardware{p, t, t.Allowed.Without(p.Excluded)}
	if !p.CPUSet.Empty() {
		var chosen topology.Set
		for i, cpu := range t.Objects(p.cpuLevel()) {
			if p.CPUSet.Has(i) {
				chosen = chosen.Or(cpu)
			}
		}
		h.usable = h.usable.And(chosen)
	}
	return h
}

// objects returns the usable part of each object that has one.
func (h hardware) objects(level topology.Level) []topology.Set {
	objects := h.topology.Objects(level)
	if h.usable.Equal(h.topology.Online) {
		return objects
	}
	var usable []topology.Set
	for _, object := range objects {
		if part := object.And(h.usable); !part.Empty() {
			usable = append(usable, part)
		}
	}
	return usable
}

// locale is an object that ranks are mapped to. It is divided into seats, each
// with the CPUs that one rank needs.
type locale struct {
	cpus  topology.Set
	seats []topology.Set
}

func seatCount(locales []locale) int {
	count := 0
	for _, l := range locales {
		count += len(l.seats)
	}
	return count
}

// seatSize says how many of which objects make a seat.
func (p *Policy) seatSize() (topology.Level, int) {
	if p.Bind.To == Objects && p.Bind.Level <= topology.Core {
		return p.Bind.Level, max(1, p.CPUsPerRank, p.Bind.Count)
	}
	if p.Unit != Cores && p.CPUsPerRank > 0 {
		return topology.Thread, p.CPUsPerRank
	}
	return p.cpuLevel(), max(1, p.CPUsPerRank)
}

// seatsIn divides CPUs, which are in the order of the tree.
func (h hardware) seatsIn(cpus []topology.Set) []topology.Set {
	level, width := h.policy.seatSize()
	if level == topology.Thread && h.policy.Unit == KernelThreads {
		cpus = slices.SortedFunc(slices.Values(cpus), func(a, b topology.Set) int { return a.First() - b.First() })
	}
	seats := joined(cpus, width)
	if h.policy.Sparse {
		var firstThreads topology.Set
		for _, core := range h.objects(topology.Core) {
			firstThreads.Add(core.First())
		}
		later := slices.DeleteFunc(slices.Clone(seats), firstThreads.Meets)
		seats = append(meeting(seats, firstThreads), later...)
	}
	return seats
}

// locales returns the objects to map to that have a seat, in the order to use them.
func (h hardware) locales() (locales []locale, warning string, err error) {
	p := h.policy
	if err := h.checkCPUSet(); err != nil {
		return nil, "", err
	}
	objects := []topology.Set{h.usable}
	if p.Device != "" {
		objects, warning = h.nodesByDistance()
	} else if p.MapTo != 0 {
		objects = joined(h.objects(p.MapTo), max(1, p.MapStride))
		if len(objects) == 0 {
			return nil, "", h.lacks(p.MapTo, p.MapStride)
		}
	}

	level, width := p.seatSize()
	cpus := h.objects(level)
	for _, object := range objects {
		if seats := h.seatsIn(meeting(cpus, object)); len(seats) > 0 {
			locales = append(locales, locale{object, seats})
		}
	}
	switch {
	case len(cpus) < width:
		return nil, "", h.lacks(level, width)
	case len(locales) > 0:
	case p.PerObject > 0:
		return nil, "", fmt.Errorf("no %s has the %d %ss that a rank needs\nhint: map to a larger object, or ask for fewer CPUs per rank",
			p.MapTo, width, level)
	default: // as for --map-by core:PE=2, each rank takes several objects
		locales = []locale{{h.usable, h.seatsIn(cpus)}}
	}
	return locales, warning, nil
}

func (h hardware) checkCPUSet() error {
	level := h.policy.cpuLevel()
	allowed := h.topology.Touched(level, h.topology.Allowed)
	if beyond := h.policy.CPUSet.Without(allowed); !beyond.Empty() {
		return fmt.Errorf("--cpu-set names %ss %s, but this job may use only %s\nhint: these are logical numbers, which --show-topology shows",
			level, beyond, allowed)
	}
	return nil
}

func (h hardware) lacks(level topology.Level, wanted int) error {
	if have := len(h.objects(level)); have > 0 {
		return fmt.Errorf("a rank needs %d %ss, but this job may use only %d\nhint: ask for at most %d per rank", wanted, level, have, have)
	}
	return fmt.Errorf("the host has no %s\nhint: use core, numa or socket; --show-topology shows what there is", level)
}

// nodesByDistance sorts the NUMA nodes by distance from the policy's device.
// If that cannot be done, it gives the whole host and says why.
func (h hardware) nodesByDistance() (nodes []topology.Set, warning string) {
	name := h.policy.Device
	devices := h.devices(name)
	if name == "auto" {
		if devices = h.devices(string(topology.Fabric)); len(devices) == 0 {
			devices = h.devices(string(topology.Ethernet))
		}
	}
	switch {
	case len(devices) == 0:
		warning = fmt.Sprintf("there is no device %s", name)
	case len(devices) > 1:
		warning = fmt.Sprintf("%s matches %d devices", name, len(devices))
	case devices[0].CPUs.Empty():
		warning = fmt.Sprintf("the locality of %s is unknown", name)
	default:
		t, near := h.topology, devices[0].CPUs
		nodes = slices.Clone(h.objects(topology.NUMA))
		slices.SortStableFunc(nodes, func(a, b topology.Set) int {
			return cmp.Or(cmp.Compare(t.Distance(near, a), t.Distance(near, b)),
				cmp.Compare(t.NodesOf(a).First(), t.NodesOf(b).First()))
		})
		return nodes, ""
	}
	return []topology.Set{h.usable}, fmt.Sprintf("%s, so ranks are mapped by slot (%s)", warning, h.deviceNames())
}

// devices returns the device with a name or, failing that, those of a kind.
func (h hardware) devices(name string) []topology.Device {
	var ofKind []topology.Device
	for _, device := range h.topology.Devices {
		if device.HasName(name) {
			return []topology.Device{device}
		}
		if string(device.Kind) == name {
			ofKind = append(ofKind, device)
		}
	}
	return ofKind
}

func (h hardware) deviceNames() string {
	var names []string
	for _, device := range h.topology.Devices {
		all := device.Names()
		names = append(names, all[:max(1, len(all)-1)]...)
	}
	if len(names) == 0 {
		return "the host has no PCI network or GPU devices"
	}
	return "the devices are " + strings.Join(names, ", ")
}

// joined merges each n objects in a row into one, and drops what is left over.
func joined(objects []topology.Set, n int) []topology.Set {
	if n == 1 {
		return objects
	}
	var groups []topology.Set
	for ; len(objects) >= n; objects = objects[n:] {
		groups = append(groups, union(objects[:n]))
	}
	return groups
}

func meeting(objects []topology.Set, cpus topology.Set) []topology.Set {
	var met []topology.Set
	for _, object := range objects {
		if object.Meets(cpus) {
			met = append(met, object)
		}
	}
	return met
}

func union(objects []topology.Set) topology.Set {
	if len(objects) == 1 {
		return objects[0]
	}
	var all topology.Set
	for _, object := range objects {
		all = all.Or(object)
	}
	return all
}
