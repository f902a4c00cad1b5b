package usage

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

func readText(path string) string {
	text, _ := os.ReadFile(path)
	return strings.TrimSpace(string(text))
}

func readNumber(path string) (int, bool) {
	n, err := strconv.Atoi(readText(path))
	return n, err == nil
}

// energy adds up a host's RAPL counters, for packages and their memory. A
// counter wraps within minutes under load, so it must be read more often.
type energy struct {
	counters    map[string]int // the last value, by directory
	microjoules int
}

func newEnergy(root string) *energy {
	e := &energy{counters: map[string]int{}}
	zones, _ := filepath.Glob(filepath.Join(root, "sys/class/powercap/intel-rapl:*"))
	for _, zone := range zones {
		// Other zones lie inside a package, or cover these again.
		name := readText(zone + "/name")
		if value, ok := readNumber(zone + "/energy_uj"); ok && (strings.HasPrefix(name, "package") || name == "dram") {
			e.counters[zone] = value
		}
	}
	return e
}

func (e *energy) update() {
	for zone, last := range e.counters {
		value, ok := readNumber(zone + "/energy_uj")
		if !ok {
			continue
		}
		if e.microjoules += value - last; value < last {
			limit, _ := readNumber(zone + "/max_energy_range_uj")
			e.microjoules += max(limit, last)
		}
		e.counters[zone] = value
	}
}

func cpufreqFile(root string, cpu int, name string) string {
	return filepath.Join(root, fmt.Sprintf("sys/devices/system/cpu/cpu%d/cpufreq/scaling_%s", cpu, name))
}

func readScaling(root string, cpu int) (s Scaling) {
	s.Governor = readText(cpufreqFile(root, cpu, "governor"))
	if s.Governor != "" {
		s.Requested, _ = readNumber(cpufreqFile(root, cpu, "setspeed"))
		s.Min, _ = readNumber(cpufreqFile(root, cpu, "min_freq"))
		s.Max, _ = readNumber(cpufreqFile(root, cpu, "max_freq"))
	}
	return s
}
