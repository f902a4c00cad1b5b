package machines

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"gompiexec/rankmap"
)

// Allocation is the hosts that a batch system gave to the job that we run in.
type Allocation struct {
	System string // slurm, pbs, lsf, sge, cobalt or ll
	Hosts  List
	// Components has each host, in lower case, with its part of a heterogeneous Slurm job.
	// That is empty in any other job.
	Components map[string]string
}

// sources is the variables that describe an allocation, in order of preference.
var sources = [...]struct {
	system, variable string
	read             func(b *listBuilder, value string) error
}{
	{"slurm", "SLURM_HET_SIZE", readSlurmComponents},
	{"slurm", "SLURM_PACK_SIZE", readSlurmComponents}, // before 20.02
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

// jobNames is the variables that show a job, though they do not describe it.
var jobNames = [...]struct{ system, variable string }{{"slurm", "SLURM_JOB_ID"}, {"pbs", "PBS_JOBID"}, {"lsf", "LSB_JOBID"}}

// ErrNoHosts is for a job that does not say where its hosts are.
var ErrNoHosts = errors.New("no variable names its hosts\nhint: name them with -host or -machinefile; -rmk user runs here")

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
		if path := os.Getenv("LSB_AFFINITY_HOSTFILE"); source.system == "lsf" && path != "" && err == nil {
			err = hosts.readLSFAffinity(path)
		}
		components := map[string]string{}
		for _, host := range hosts {
			name := strings.ToLower(host.Name)
			components[name] = b.stated[fact{name, "component"}]
		}
		return &Allocation{source.system, hosts, components}, err
	}
	for _, job := range jobNames {
		if os.Getenv(job.variable) != "" && (system == "" || system == job.system) {
			return nil, fmt.Errorf("%s shows a batch job, but %w", job.variable, ErrNoHosts)
		}
	}
	return nil, nil
}

func (b *listBuilder) addCounted(name, slots string) error { return b.add(name + ":" + slots) }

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

// readLSFAffinity reads a line "host CPUS [NUMA-NODES POLICY]" for each task, and gives each
// host's ranks the CPUs of its lines in turn. A job that asked for no affinity has none.
func (l List) readLSFAffinity(path string) error {
	cpus := map[string][]string{}
	err := readColumns(path, func(columns []string) error {
		if len(columns) < 2 {
			return nil
		}
		name := strings.ToLower(columns[0])
		cpus[name] = append(cpus[name], strings.ReplaceAll(columns[1], ",", "+"))
		return new(rankmap.Policy).SetBindTo("user:" + columns[1])
	})
	bindings := map[string]string{}
	for name, lists := range cpus {
		bindings[name] = "user:" + strings.Join(lists, ",")
	}
	for i := range l {
		l[i].Binding = bindings[strings.ToLower(l[i].Name)]
	}
	if errors.Is(err, os.ErrNotExist) { // it is only on the first host
		return nil
	}
	return err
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
