// Package check is --check. On each host it gathers facts (host.go, program.go) and probes the
// others (probe.go). In the launcher it compares them (judge.go, network.go) for a report.
package check

import (
	"cmp"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"gompiexec/launcher/guard"
	"gompiexec/launcher/wire"
	"gompiexec/topology"
	"gompiexec/usage"
)

// Host adds what does not depend on the programs, for so many ranks.
func Host(facts *wire.Facts, ranks int, tmpDir string) {
	var system unix.Sysinfo_t
	_ = unix.Sysinfo(&system)
	var hardware topology.Topology
	hardware.ReadDevices("/")
	facts.Arch, facts.CPUs, facts.Memory = runtime.GOARCH, runtime.NumCPU(), system.Totalram*uint64(system.Unit)
	for _, device := range hardware.Devices {
		if device.Kind == topology.GPU {
			facts.GPUs++
		}
	}
	add := func(to *[]string, cause string) {
		if cause != "" {
			*to = append(*to, cause)
		}
	}
	add(&facts.Failures, lockedMemory())
	add(&facts.Failures, openFiles(ranks))
	if ranks > 1 {
		const segments = 8 << 20 // for each rank; Docker's 64 MiB in all is often too little
		add(&facts.Failures, room(guard.SharedMemory, segments/8*uint64(ranks), "the ranks' shared memory"))
		if len(facts.Failures) == 0 {
			add(&facts.Warnings, room(guard.SharedMemory, segments*uint64(ranks), "the ranks' shared memory"))
		}
	}
	add(&facts.Warnings, room(cmp.Or(tmpDir, "/tmp"), 16<<20, "temporary files"))
	add(&facts.Warnings, busy(ranks))
}

func lockedMemory() string {
	const needed = 1 << 30
	var limit unix.Rlimit
	devices, _ := os.ReadDir("/sys/class/infiniband")
	if len(devices) == 0 || os.Geteuid() == 0 || unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit) != nil || limit.Max >= needed {
		return ""
	}
	return fmt.Sprintf("a process may lock only %s of memory, too little for RDMA on %s\nhint: set memlock to unlimited in /etc/security/limits.conf, "+
		"or LimitMEMLOCK for the batch system's daemon", usage.HumanBytes(float64(limit.Max)), devices[0].Name())
}

func openFiles(ranks int) string {
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) != nil || limit.Max >= uint64(3*ranks+16) {
		return ""
	}
	return fmt.Sprintf("%d open files are too few for %d ranks\nhint: raise ulimit -Hn to four for each rank", limit.Max, ranks)
}

func room(dir string, needed uint64, purpose string) string {
	var disk unix.Statfs_t
	if err := cmp.Or(unix.Access(dir, unix.W_OK), unix.Statfs(dir, &disk)); err != nil {
		return fmt.Sprintf("cannot write in %s, which is for %s: %v\nhint: make it there, or set TMPDIR to one that every host has", dir, purpose, err)
	}
	if disk.Blocks == 0 || disk.Bavail*uint64(disk.Bsize) >= needed {
		return ""
	}
	return fmt.Sprintf("%s has less than %s free for %s\nhint: clear it or enlarge it; a container needs --shm-size", dir, usage.HumanBytes(float64(needed)), purpose)
}

// busy names processes that have been computing, if they leave the ranks too few CPUs.
func busy(ranks int) string {
	const someTime = 1 // second of CPU, which no part of a launch takes
	var running int
	load, _ := os.ReadFile("/proc/loadavg")
	_, _ = fmt.Sscanf(string(load), "%f %f %f %d/", new(float64), new(float64), new(float64), &running)
	if running-1+ranks <= runtime.NumCPU() {
		return ""
	}
	all, _ := procfs.AllProcs()
	ownHost, _ := os.Readlink("/proc/self/ns/uts")
	var names []string
	for _, proc := range all {
		if host, err := os.Readlink(fmt.Sprintf("/proc/%d/ns/uts", proc.PID)); err == nil && host != ownHost {
			continue
		}
		if stat, err := proc.Stat(); err == nil && stat.State == "R" && stat.CPUTime() >= someTime && stat.Comm != "gompiexec" && proc.PID != os.Getpid() {
			names = append(names, stat.Comm)
		}
	}
	if len(names) == 0 || len(names)+ranks <= runtime.NumCPU() {
		return ""
	}
	slices.Sort(names)
	names = slices.Compact(names)
	return "it is already busy with " + strings.Join(names[:min(len(names), 3)], ", ") + "\nhint: ranks that share CPUs hold up all others; see top there"
}
