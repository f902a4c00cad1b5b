package usage

import (
	"cmp"
	"fmt"
	"math"
	"strconv"
	"strings"

	"gompiexec/machines"
)

// row is what one line of an sstat table is about.
type row struct {
	job       *Job
	step      Step
	noConvert bool
}

// field is a column. A negative width aligns it left.
type field struct {
	name  string
	width int
	value func(row) string
}

// resource is one of Slurm's trackable resources: where its maxima come from,
// and where all else does.
type resource struct {
	name          string
	peak, current Quantity
}

var (
	cpuResource    = resource{"cpu", CPU, CPU}
	readResource   = resource{"fs/disk", Read, Read}
	writeResource  = resource{"fs/disk", Written, Written}
	memoryResource = resource{"mem", PeakRSS, RSS}
	pagesResource  = resource{"pages", Pages, Pages}
	vmResource     = resource{"vmem", PeakVM, VM}
	energyResource = resource{"energy", energyUsed, energyUsed}
)

// energyUsed is measured for each host, not each rank.
const energyUsed Quantity = "joules"

func (r row) spread(q Quantity) (spread Spread) {
	if q != energyUsed {
		return r.step.Figures[q]
	}
	for _, host := range r.step.Hosts {
		if host.Joules != nil {
			spread = spread.merge(single(Extreme{Value: *host.Joules, Host: host.Name}))
		}
	}
	return spread
}

// figure gives one of Ave, Tot, Max, MaxNode, MaxTask, Min, MinNode and MinTask.
// What was not measured is blank.
func (r row) figure(of resource, which string) string {
	spread := r.spread(of.current)
	extreme := spread.Min
	if strings.HasPrefix(which, "Max") {
		spread = r.spread(of.peak)
		extreme = spread.Max
	}
	switch {
	case spread.Count == 0, strings.HasSuffix(which, "Task") && of == energyResource:
		return ""
	case strings.HasSuffix(which, "Node"):
		return extreme.Host
	case strings.HasSuffix(which, "Task"):
		return strconv.Itoa(extreme.Rank)
	case which == "Ave":
		extreme.Value = spread.Mean()
	case which == "Tot":
		extreme.Value = spread.Total
	}
	switch of {
	case cpuResource:
		return clock(extreme.Value)
	case memoryResource, vmResource:
		return r.number(math.Round(extreme.Value/1024)*1024, 1024)
	case energyResource:
		return r.number(extreme.Value, 1000)
	}
	return r.number(extreme.Value, 1024)
}

func clock(seconds float64) string {
	s := int(seconds)
	if days := s / 86400; days > 0 {
		return fmt.Sprintf("%d-%02d:%02d:%02d", days, s/3600%24, s/60%60, s%60)
	}
	return fmt.Sprintf("%02d:%02d:%02d", s/3600, s/60%60, s%60)
}

// number takes a larger unit only where that loses nothing, as sstat does.
func (r row) number(value, base float64) string {
	units := []string{"", "K", "M", "G", "T", "P"}
	value, unit := math.Round(value), 0
	for !r.noConvert && value >= base && math.Mod(value, base/2) == 0 && unit < len(units)-1 {
		value, unit = value/base, unit+1
	}
	if value != math.Trunc(value) {
		return fmt.Sprintf("%.2f%s", value, units[unit])
	}
	return fmt.Sprintf("%.0f%s", value, units[unit])
}

func (r row) frequency(khz float64) string {
	if khz == 0 || math.IsNaN(khz) {
		return ""
	}
	if r.noConvert {
		return fmt.Sprintf("%.0fK", khz)
	}
	return fmt.Sprintf("%.2fG", khz/1e6)
}

func (r row) scaling() Scaling {
	for _, host := range r.step.Hosts {
		if host.Scaling.Governor != "" {
			return host.Scaling
		}
	}
	return Scaling{}
}

func (r row) hostNames() string {
	var names []string
	for _, host := range r.step.Hosts {
		names = append(names, host.Name)
	}
	return machines.Fold(names)
}

func (r row) pids() string {
	var pids []string
	for _, host := range r.step.Hosts {
		for _, pid := range host.PIDs {
			pids = append(pids, strconv.Itoa(pid))
		}
	}
	return strings.Join(pids, ",")
}

// allFields has sstat's names and widths. It returns sstat's default columns,
// in its order, and the others.
func allFields() (usual, others []field) {
	usual = []field{{"JobID", -12, func(r row) string { return r.job.ID + "." + strconv.Itoa(r.step.Step) }}}
	family := func(name string, of resource, extreme string, widths ...int) {
		for i, which := range []string{extreme, extreme + "Node", extreme + "Task", "Ave"} {
			usual = append(usual, field{which[:3] + name + which[3:], widths[i], func(r row) string { return r.figure(of, which) }})
		}
	}
	family("VMSize", vmResource, "Max", 10, 14, 14, 10)
	family("RSS", memoryResource, "Max", 10, 10, 10, 10)
	family("Pages", pagesResource, "Max", 8, 12, 14, 10)
	family("CPU", cpuResource, "Min", 10, 10, 10, 10)
	usual = append(usual,
		field{"NTasks", 8, func(r row) string { return strconv.Itoa(r.step.Tasks) }},
		field{"AveCPUFreq", 10, func(r row) string { return r.frequency(r.spread(Frequency).Mean()) }},
		field{"ReqCPUFreqMin", 13, func(r row) string { return r.frequency(float64(r.scaling().Min)) }},
		field{"ReqCPUFreqMax", 13, func(r row) string { return r.frequency(float64(r.scaling().Max)) }},
		field{"ReqCPUFreqGov", 13, func(r row) string { return r.scaling().Governor }},
		field{"ConsumedEnergy", 14, func(r row) string { return r.figure(energyResource, "Tot") }})
	family("DiskRead", readResource, "Max", 12, 15, 15, 12)
	family("DiskWrite", writeResource, "Max", 12, 16, 16, 12)
	for _, direction := range []string{"In", "Out"} {
		resources := []resource{cpuResource, energyResource, readResource, memoryResource, pagesResource, vmResource}
		if direction == "Out" {
			resources = []resource{writeResource}
		}
		for _, which := range []string{"Ave", "Max", "MaxNode", "MaxTask", "Min", "MinNode", "MinTask", "Tot"} {
			name := "TRESUsage" + direction + which
			usual = append(usual, field{name, len(name), func(r row) string { return r.resources(resources, which) }})
		}
	}
	return usual, []field{
		{"Nodelist", 20, row.hostNames},
		{"Pids", 20, row.pids},
		{"ReqCPUFreq", 10, func(r row) string { return r.frequency(float64(cmp.Or(r.scaling().Requested, r.scaling().Max))) }},
		{"ConsumedEnergyRaw", 17, func(r row) string { return row{r.job, r.step, true}.figure(energyResource, "Tot") }},
	}
}

func (r row) resources(resources []resource, which string) string {
	var parts []string
	for _, of := range resources {
		if value := r.figure(of, which); value != "" {
			parts = append(parts, of.name+"="+value)
		}
	}
	return strings.Join(parts, ",")
}
