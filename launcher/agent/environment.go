package agent

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"gompiexec/launcher/guard"
	"gompiexec/launcher/wire"
	"gompiexec/pmi"
)

// A rank's environment is built in layers, each over the one before: the
// agent's own, the launcher's, our defaults, the user's options, and what tells
// the rank its place in the job.

// A name that ends in * stands for all names that start so.
var (
	// outerJob describes a job that we were started in, and would mislead ranks.
	outerJob = []string{
		"PMI_FD", "PMI_PORT", "PMI_ID", "PMI_RANK", "PMI_SIZE", "PMI_SPAWNED", "PMI_JOBID", "PMI_HOSTNAME", "PMI_KVSNAME",
		"PMI_LOCAL_*", "PMI_UNIVERSE_SIZE", "PMI_CONTROL_*", "PMI_SHARED_SECRET", "PMI_TOTALVIEW", "PALS_*", "PMIX_*",
		"MPI_LOCALRANKID", "MPI_LOCALNRANKS", "MPIR_CVAR_CH3_INTERFACE_HOSTNAME", "OMPI_COMM_WORLD_*", "OMPI_UNIVERSE_SIZE",
		"OMPI_PARENT_PORT", "OMPI_MCA_ess*", "OMPI_MCA_pmix", "OMPI_MCA_orte_ess_*", "OMPI_MCA_orte_hnp_uri",
		"OMPI_MCA_orte_local_daemon_uri", "OMPI_MCA_orte_launch", "OMPI_MCA_orte_precondition_transports", "GOMPIEXEC_JOB_ID",
	}
	// userSettings only look like those.
	userSettings = []string{"PMIX_MCA_*", "PMIX_DEBUG", "PMIX_PREFIX", "PMIX_INSTALL_PREFIX", openMPI4Buffering}
	// hostBound makes sense only on the host where it was set.
	hostBound = []string{
		"HOSTNAME", "HOST", "DISPLAY", "WAYLAND_DISPLAY", "XAUTHORITY", "SSH_*", "XDG_RUNTIME_DIR", "XDG_SESSION_*",
		"DBUS_SESSION_BUS_ADDRESS", "KRB5CCNAME", "SLURMD_*", "SLURM_NODEID", "SLURM_PROCID", "SLURM_LOCALID", "SLURM_GTIDS",
		"SLURM_TASK_PID", "SLURM_CPUS_ON_NODE", "SLURM_GPUS_ON_NODE", "SLURM_TOPOLOGY_ADDR*", "SLURM_CPU_BIND*", "SLURM_STEP*",
		"PBS_NODENUM", "PBS_TASKNUM", "PBS_VNODENUM", "PBS_MOMPORT", "LSB_BIND_*", "LSF_PM_TASKID", "SGE_BINDING",
	}
	// gpuLists are bound to their host in an allocation, where each host has its own, and
	// wherever they name GPUs by UUID.
	gpuLists = []string{
		"CUDA_VISIBLE_DEVICES*", "NVIDIA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL",
		"ZE_AFFINITY_MASK", "SLURM_JOB_GPUS", "SGE_HGR_*",
	}
	// account belongs to the login, which may be another user's on this host.
	account = []string{"HOME", "USER", "LOGNAME", "SHELL", "MAIL"}
)

// intelSegments moves Intel MPI's shared memory into the job's directory. Nothing
// else tells a segment that a killed rank has left from one of another job.
const intelSegments = "I_MPI_SHM_FILE_PREFIX_4K"

func matches(patterns []string, name string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		prefix, isPrefix := strings.CutSuffix(pattern, "*")
		return name == pattern || isPrefix && strings.HasPrefix(name, prefix)
	})
}

// Forwardable returns the variables of this process that other hosts should get.
func Forwardable(access wire.Access) []string {
	return slices.DeleteFunc(os.Environ(), func(variable string) bool {
		name, value, _ := strings.Cut(variable, "=")
		return matches(hostBound, name) ||
			matches(gpuLists, name) && (access.Batch != "" || strings.Contains(value, "GPU-") || strings.Contains(value, "MIG-"))
	})
}

type environment map[string]string

func (e environment) set(variables ...string) {
	for _, variable := range variables {
		if name, value, found := strings.Cut(variable, "="); found {
			e[name] = value
		}
	}
}

func (e environment) setDefault(name, value string) {
	if _, isSet := e[name]; !isSet {
		e[name] = value
	}
}

// hasAny also counts Open MPI's files of parameters, which a variable of ours would override.
func (e environment) hasAny(job *wire.Job, names ...string) bool {
	return slices.ContainsFunc(names, func(name string) bool { return e[name] != "" || slices.Contains(job.InFiles, name) })
}

// without lists the variables, less those that others will set.
func (e environment) without(others []string) []string {
	for _, variable := range others {
		name, _, _ := strings.Cut(variable, "=")
		delete(e, name)
	}
	list := make([]string, 0, len(e))
	for name, value := range e {
		list = append(list, name+"="+value)
	}
	slices.Sort(list)
	return list
}

// sharedEnv is the layers that all commands of a world have in common.
type sharedEnv struct {
	inherited environment
	defaults  []string
	fixed     []string
	network   *network // nil if the libraries choose
}

func (w *world) sharedEnv(apinfoPath string) (sharedEnv, error) {
	s := sharedEnv{inherited: environment{}}
	s.inherited.set(slices.DeleteFunc(os.Environ(), func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		return slices.Contains(w.job.Stale, variable) && !matches(account, name)
	})...)
	if w.Remote {
		s.inherited.set(w.job.Env...)
		if w.job.InBatch && checkDirectory(s.inherited["TMPDIR"]) != nil { // the batch system made it for the first host
			s.inherited["TMPDIR"] = cmp.Or(os.Getenv("TMPDIR"), "/tmp")
		}
		if own := os.Getenv("USER"); own != "" && s.inherited["USER"] != own {
			for _, name := range account {
				s.inherited[name] = os.Getenv(name)
			}
		}
	}
	if s.inherited[intelSegments] == s.inherited["PALS_SPOOL_DIR"] { // an outer job's
		delete(s.inherited, intelSegments)
	}
	maps.DeleteFunc(s.inherited, func(name, _ string) bool {
		return matches(w.job.Unset, name) || matches(outerJob, name) && !matches(userSettings, name)
	})

	netName, err := w.chooseNetwork(&s)
	if err != nil {
		return s, err
	}
	s.defaults = []string{
		"MPIR_CVAR_PMI_VERSION=1", // offered both PMI-1 and PMIx, MPICH 5 would give up
		fmt.Sprintf("OMPI_MCA_orte_precondition_transports=%016x-%.16s", w.Secret, w.APID), // PSM2's job key
	}
	if !w.job.NoHostnames {
		s.defaults = append(s.defaults, "MPIR_CVAR_CH3_INTERFACE_HOSTNAME="+netName, "PMI_HOSTNAME="+netName)
	}
	if filepath.Dir(w.guard.Dir) == guard.SharedMemory {
		s.defaults = append(s.defaults, intelSegments+"="+w.guard.Dir)
	}
	if w.oversubscribed {
		s.defaults = append(s.defaults, "OMPI_MCA_mpi_oversubscribe=1") // or Open MPI 4 spins
	}

	size, localSize := strconv.Itoa(w.size), strconv.Itoa(len(w.ranks))
	s.fixed = []string{
		"GOMPIEXEC_JOB_ID=" + w.job.ID, "GOMPIEXEC_RESTART=" + strconv.Itoa(w.job.Restart), "GOMPIEXEC_RANK0_HOST=" + w.Hosts[w.Layout[0].Host],
		"PMI_FD=" + strconv.Itoa(pmiFD()), "PMI_SIZE=" + size, "PMI_UNIVERSE_SIZE=" + size, "PMI_JOBID=" + w.job.ID,
		"PMI_LOCAL_SIZE=" + localSize, "MPI_LOCALNRANKS=" + localSize, "PALS_LOCAL_SIZE=" + localSize,
		"OMPI_COMM_WORLD_SIZE=" + size, "OMPI_COMM_WORLD_LOCAL_SIZE=" + localSize,
		"OMPI_UNIVERSE_SIZE=" + strconv.Itoa(max(w.size, w.Universe)),
		"PALS_APID=" + w.APID, "PALS_SPOOL_DIR=" + w.guard.Dir,
		"PALS_NODEID=" + strconv.Itoa(slices.Index(w.Layout.Hosts(), w.number)),
		"PMI_CONTROL_PORT=" + w.ControlPorts, "PMI_SHARED_SECRET=" + strconv.FormatUint(w.Secret, 10),
	}
	if apinfoPath != "" {
		s.fixed = append(s.fixed, "PALS_APINFO="+apinfoPath)
	}
	if w.Parent != nil {
		s.fixed = append(s.fixed, "PMI_SPAWNED=1")
	}
	if w.Torch != nil {
		w.addTorchEnv(&s)
	}
	if w.pmix != nil {
		s.fixed = append(s.fixed, pmi.PMIxEnv(&w.World.World, w.number, w.pmix.Address)...)
	}
	return s, nil
}

func (w *world) commandEnv(p *program, s sharedEnv) (environment, error) {
	env := make(environment, len(s.inherited)+len(s.defaults)+len(s.fixed))
	env.set(s.defaults...)
	for name, value := range s.inherited {
		if (!p.Selective || matches(p.Inherit, name)) && !matches(p.Unset, name) {
			env[name] = value
		}
	}
	env["PWD"] = p.dir
	env.set(w.Env...)
	env.set(p.Env...)
	env.set(s.fixed...)
	if s.network != nil {
		s.network.steer(env, w.job)
	} else if w.SharedAddresses != nil {
		w.avoidSharedAddresses(env)
	}
	return env, env.limitBuffering(w.job)
}

// rankEnv has both Hydra's and Open MPI's names, as wrapper scripts read either.
func (w *world) rankEnv(r *rank) []string {
	rank, local := strconv.Itoa(r.proc.Rank), strconv.Itoa(r.Local)
	env := []string{
		"PMI_RANK=" + rank, "PMIX_RANK=" + rank, "OMPI_COMM_WORLD_RANK=" + rank, "PALS_RANKID=" + rank,
		"MPI_LOCALRANKID=" + local, "PMI_LOCAL_RANK=" + local, "PALS_LOCAL_RANKID=" + local,
		"OMPI_COMM_WORLD_LOCAL_RANK=" + local, "OMPI_COMM_WORLD_NODE_RANK=" + local,
	}
	if w.Torch != nil {
		env = append(env, torchRankEnv(r)...)
	}
	return append(env, r.binding.Env...)
}
