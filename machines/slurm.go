package machines

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
)

// SlurmVariable returns a variable of a job's, or of one component of a heterogeneous job.
func SlurmVariable(name, component string) string {
	if component == "" {
		return os.Getenv(name)
	}
	return cmp.Or(os.Getenv(name+"_HET_GROUP_"+component), os.Getenv(name+"_PACK_GROUP_"+component))
}

// readSlurmComponents leaves a host that is in several to the first.
func readSlurmComponents(b *listBuilder, size string) error {
	count, err := number("the number of components", size, 1, MaxHosts)
	for i := 0; i < count && err == nil; i++ {
		component, before := strconv.Itoa(i), len(b.list)
		if err = b.addSlurm(SlurmVariable("SLURM_JOB_NODELIST", component), component); err != nil {
			return fmt.Errorf("component %d: %w", i, err)
		}
		for _, host := range b.list[before:] {
			_ = b.state(host.Name, "component", component)
		}
	}
	return err
}

func readSlurm(b *listBuilder, nodes string) error { return b.addSlurm(nodes, "") }

func (b *listBuilder) addSlurm(nodes, component string) error {
	hosts, err := ParseList(nodes)
	if err != nil {
		return err
	}
	// Slots are tasks. Without a number of tasks, they come from the CPUs.
	counts, cpusPerTask := SlurmVariable("SLURM_TASKS_PER_NODE", component), 1
	if counts == "" {
		counts = cmp.Or(SlurmVariable("SLURM_JOB_CPUS_PER_NODE", component), fmt.Sprintf("1(x%d)", len(hosts)))
		cpusPerTask, _ = strconv.Atoi(SlurmVariable("SLURM_CPUS_PER_TASK", component))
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
	b.list = append(b.list, hosts...)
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
