package process

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// memoryGroups returns the directories of our memory cgroup and of those above it, in either
// version of cgroups.
func memoryGroups() (dirs []string) {
	const top = "/sys/fs/cgroup"
	table, _ := os.ReadFile("/proc/self/cgroup")
	own := ""
	for line := range strings.Lines(string(table)) {
		switch fields := strings.SplitN(strings.TrimSpace(line), ":", 3); {
		case len(fields) < 3:
		case slices.Contains(strings.Split(fields[1], ","), "memory"):
			own = filepath.Join(top, "memory", fields[2])
		case fields[1] == "" && own == "":
			own = filepath.Join(top, fields[2])
		}
	}
	for ; strings.HasPrefix(own, top); own = filepath.Dir(own) {
		dirs = append(dirs, own)
	}
	return dirs
}

// OOMKills returns how many processes the kernel has killed for lack of memory.
func OOMKills() int {
	count, _ := readOOMKills(oomCounter())
	return count
}

// oomCounter is our cgroup's, if that counts them, and else this host's.
var oomCounter = sync.OnceValue(func() string {
	for _, dir := range memoryGroups() {
		for _, path := range []string{dir + "/memory.events", dir + "/memory.oom_control"} {
			if _, found := readOOMKills(path); found {
				return path
			}
		}
	}
	return "/proc/vmstat"
})

func readOOMKills(path string) (count int, found bool) {
	text, _ := os.ReadFile(path)
	_, rest, found := strings.Cut(string(text), "\noom_kill ")
	_, _ = fmt.Sscan(rest, &count)
	return count, found
}

// MemoryLimit returns the lowest of our cgroups' limits or, if it is less, the host's memory.
func MemoryLimit() (bytes uint64, isHosts bool) {
	bytes = math.MaxUint64
	for _, dir := range memoryGroups() {
		for _, name := range []string{"/memory.max", "/memory.limit_in_bytes"} {
			text, _ := os.ReadFile(dir + name)
			if limit, err := strconv.ParseUint(strings.TrimSpace(string(text)), 10, 64); err == nil {
				bytes = min(bytes, limit)
			}
		}
	}
	var host unix.Sysinfo_t
	_ = unix.Sysinfo(&host)
	total := host.Totalram * uint64(host.Unit)
	return min(bytes, total), total <= bytes
}
