package transport

import (
	"context"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"

	"gompiexec/machines"
)

// Before Slurm 23.11, a step takes over the job's request for GPUs. If that is
// by task or in total, a step with one task on each host gets too few of them.
// So the step asks for what the job really has.

// gpuRequests are the variables that srun would read such a request from.
var gpuRequests = []string{"SLURM_GPUS", "SLURM_GPUS_PER_TASK", "SLURM_NTASKS_PER_GPU"}

// gpuRequest is how a step gets all of the job's GPUs on its hosts.
type gpuRequest struct {
	options []string
	// exclusive keeps the step from overlapping others, as Slurm would then give
	// all hosts but one a single GPU.
	exclusive bool
}

func (s *step) requestGPUs(ctx context.Context) gpuRequest {
	knowsLaunchers := strings.Contains(os.Getenv("PRTE_MCA_plm_slurm_args"), "--external-launcher")
	if knowsLaunchers || !slices.ContainsFunc(gpuRequests, func(name string) bool { return machines.SlurmVariable(name, s.component) != "" }) {
		return gpuRequest{}
	}
	job := os.Getenv("SLURM_JOB_ID")
	if s.component != "" {
		job += "+" + s.component
	}
	allocated := gpusByHost(s.output(ctx, "scontrol", "--details", "show", "job", job))
	counts, total := slices.Collect(maps.Values(allocated)), 0
	for _, name := range s.hosts {
		total += allocated[strings.ToLower(name)]
	}
	switch {
	case total == 0:
		return gpuRequest{}
	case slices.Min(counts) == slices.Max(counts):
		return gpuRequest{options: []string{"--gres=gpu:" + strconv.Itoa(counts[0])}}
	default:
		return gpuRequest{options: []string{"--gpus=" + strconv.Itoa(total)}, exclusive: true}
	}
}

// gpusByHost reads lines such as
//
//	Nodes=n[1-2] CPU_IDs=0-3 Mem=0 GRES=gpu:a100:2(IDX:0,2),nic:1(IDX:0)
func gpusByHost(job string) map[string]int {
	counts := map[string]int{}
	for line := range strings.Lines(job) {
		rest, isHosts := strings.CutPrefix(strings.TrimSpace(line), "Nodes=")
		if !isHosts {
			continue
		}
		hosts, _, _ := strings.Cut(rest, " ")
		_, resources, _ := strings.Cut(rest, " GRES=")
		gpus := 0
		for resource := range strings.SplitSeq(resources, ",") {
			resource, _, _ = strings.Cut(resource, "(")
			if strings.HasPrefix(resource, "gpu:") {
				n, _ := strconv.ParseUint(resource[strings.LastIndexByte(resource, ':')+1:], 10, 16)
				gpus += int(n)
			}
		}
		list, _ := machines.ParseList(hosts)
		for _, host := range list {
			counts[strings.ToLower(host.Name)] = gpus
		}
	}
	return counts
}
