package machines

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
)

// Allocation is the hosts that a batch system gave to the job that we run in.
type Allocation struct {
	System string // slurm, pbs, lsf, sge, cobalt or ll
	Hosts  List
}

// sources is the variables that describe an allocation, in order of preference.
var sources = [...]struct {
	system, variable string
	read             func(b *listBuilder, value string) error
}{
	{"slurm", "SLURM_JOB_NODELIST", readSlurm},
	{"slurm", "SLURM_NODELIST", readSlurm},
	{"pbs", "PBS_NODEFILE", readNodeFile},
	{"lsf", "LSB_MCPU_HOSTS", readLSFPairs},
	{"lsf", "LSB_DJOB_HOSTFILE", readNodeFile},
	{"lsf", "LSB_HOSTS", readLSFNames},
	{"lsf", "LSB_AFFINITY_HOSTFILE", readNodeFile},
	{"sge", "PE_HOSTFILE", readGridEngine},
	{"cobalt", "COBALT_NODEFILE", readNodeFile},
	{"ll", "LOADL_HOSTFILE", readNodeFile},
}

// FindAllocation returns the allocation of the named system, or of any if the
// name is empty. Outside one it returns nil.
func FindAllocation(system string) (*Allocation, error) {
	for _, source := range sources {
		value := os.Getenv(source.variable)
		if value == "" || system != "" && system != source.system {
			continue
		}
		var b listBuilder
		if err := source.read(&b, value); err != nil {
			return nil, fmt.Errorf("cannot read the allocation in %s: %w", source.variable, err)
		}
		// Under IBM's cluster manager, the first host only runs the batch script.
		if source.system == "lsf" && os.Getenv("CSM_ALLOCATION_ID") != "" && len(b.list) > 1 {
			b.list = b.list[1:]
		}
		hosts, err := b.finish(source.variable)
		return &Allocation{source.system, hosts}, err
	}
	return nil, nil
}

func (b *listBuilder) addCounted(name, slots string) error { return b.add(name + ":" + slots) }

func readSlurm(b *listBuilder, nodes string) error {
	hosts, err := ParseList(nodes)
	if err != nil {
		return err
	}
	// Slots are tasks. Without a number of tasks, they come from the CPUs.
	counts, cpusPerTask := os.Getenv("SLURM_TASKS_PER_NODE"), 1
	if counts == "" {
		counts = cmp.Or(os.Getenv("SLURM_JOB_CPUS_PER_NODE"), fmt.Sprintf("1(x%d)", len(hosts)))
		cpusPerTask, _ = strconv.Atoi(os.Getenv("SLURM_CPUS_PER_TASK"))
	}
	slots, err := expandCounts(counts)
	if err != nil {
		return err
	}
	if len(slots) > len(hosts) {
		return fmt.Errorf("it has %d hosts, but the counts %s are for %d", len(hosts), counts, len(slots))
	}
	for i, n := range slots { // inside a job step, there may be fewer counts than hosts
		hosts[i].Slots, hosts[i].Counted = max(min(n, 1), n/max(1, cpusPerTask)), true
	}
	b.list = hosts
	return nil
}

// expandCounts reads Slurm's lists, such as 2(x3),1.
func expandCounts(text string) (counts []int, err error) {
	for item := range strings.SplitSeq(text, ",") {
		value, times, repeated := strings.Cut(item, "(x")
		count, err := number("a count", value, 0, maxSlots)
		repeats := 1
		if times, closed := strings.CutSuffix(times, ")"); repeated && err == nil {
			if repeats, err = number("a repeat", times, 1, MaxHosts-len(counts)); !closed {
				err = fmt.Errorf("%q lacks a closing )", item)
			}
		}
		if err != nil {
			return nil, err
		}
		counts = append(counts, slices.Repeat([]int{count}, repeats)...)
	}
	return counts, nil
}

func readColumns(path string, add func(columns []string) error) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	return EachEntry(path, file, func(line string) error { return add(strings.Fields(line)) })
}

// readNodeFile reads a line for each slot.
func readNodeFile(b *listBuilder, path string) error {
	return readColumns(path, func(columns []string) error { return b.addCounted(columns[0], "1") })
}

// readGridEngine reads "host slots queue binding". A host repeats for each queue.
func readGridEngine(b *listBuilder, path string) error {
	return readColumns(path, func(columns []string) error {
		if len(columns) < 2 {
			return errors.New("the number of slots is missing")
		}
		return b.addCounted(columns[0], columns[1])
	})
}

func readLSFPairs(b *listBuilder, pairs string) error {
	for pair := range slices.Chunk(strings.Fields(pairs), 2) {
		if len(pair) < 2 {
			return fmt.Errorf("%s has no number of slots", pair[0])
		}
		if err := b.addCounted(pair[0], pair[1]); err != nil {
			return err
		}
	}
	return nil
}

func readLSFNames(b *listBuilder, names string) error {
	for name := range strings.FieldsSeq(names) {
		if err := b.addCounted(name, "1"); err != nil {
			return err
		}
	}
	return nil
}

// Adopt returns the list with the allocation's names for its hosts: PBS has
// full names where users type short ones. It also returns the hosts outside.
func (a *Allocation) Adopt(list List) (adopted List, outside []string) {
	names := make(map[string]string, len(a.Hosts))
	for _, host := range a.Hosts {
		short, _, _ := strings.Cut(strings.ToLower(host.Name), ".")
		names[strings.ToLower(host.Name)], names[short] = host.Name, cmp.Or(names[short], host.Name)
	}
	adopted = slices.Clone(list)
	for i, host := range adopted {
		if name, ok := names[strings.ToLower(host.Name)]; ok {
			adopted[i].Name = name
		} else {
			outside = append(outside, host.Name)
		}
	}
	return adopted, outside
}
