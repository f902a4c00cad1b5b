// Package usage measures what ranks use, sums it up, and prints it as Slurm's
// sstat does. Each agent has a Meter; their Reports merge on the way up.
package usage

import (
	"cmp"
	"slices"

	"gompiexec/stacks"
)

// Figures is what one rank has used, over its whole process tree. A figure that
// cannot be measured is missing.
type Figures map[Quantity]float64

// Quantity is something that is measured for each rank.
type Quantity string

// The quantities.
const (
	CPU       Quantity = "cpu_seconds"
	RSS       Quantity = "rss_bytes"
	PeakRSS   Quantity = "peak_rss_bytes"
	VM        Quantity = "vm_bytes"
	PeakVM    Quantity = "peak_vm_bytes"
	Pages     Quantity = "major_faults"
	Read      Quantity = "read_bytes"
	Written   Quantity = "written_bytes"
	Frequency Quantity = "cpu_khz"
)

// Spread sums up a quantity over the ranks, or the hosts, that have it.
type Spread struct {
	Count int     `json:"count"`
	Total float64 `json:"total"`
	Max   Extreme `json:"max"`
	Min   Extreme `json:"min"`
}

// Extreme is a value and who has it.
type Extreme struct {
	Value float64 `json:"value"`
	Rank  int     `json:"rank"`
	Host  string  `json:"host"`
}

// Mean is the average of a Spread that is not empty.
func (s Spread) Mean() float64 { return s.Total / float64(s.Count) }

func single(e Extreme) Spread { return Spread{1, e.Value, e, e} }

// merge gives ties to the lowest rank, whatever order reports come in.
func (s Spread) merge(t Spread) Spread {
	if s.Count == 0 {
		return t
	}
	if t.Count == 0 {
		return s
	}
	if t.Max.Value > s.Max.Value || t.Max.Value == s.Max.Value && t.Max.Rank < s.Max.Rank {
		s.Max = t.Max
	}
	if t.Min.Value < s.Min.Value || t.Min.Value == s.Min.Value && t.Min.Rank < s.Min.Rank {
		s.Min = t.Min
	}
	s.Count, s.Total = s.Count+t.Count, s.Total+t.Total
	return s
}

// Step is one world: 0 for the launched ranks, and one more for each spawn.
type Step struct {
	Step    int                 `json:"step"`
	Tasks   int                 `json:"tasks"`
	Hosts   []Host              `json:"hosts"`
	Figures map[Quantity]Spread `json:"figures"`
	Ranks   []Rank              `json:"ranks,omitempty"`
}

// Host is a step's part of one host.
type Host struct {
	Name string `json:"name"`
	PIDs []int  `json:"pids,omitempty"`
	// Joules is what the host has used since the step began, if it can tell.
	Joules  *float64 `json:"joules,omitempty"`
	Scaling Scaling  `json:"scaling,omitzero"`
}

// Scaling is what cpufreq is set to, in kHz. Zero is unknown.
type Scaling struct {
	Requested int    `json:"requested_khz,omitempty"`
	Min       int    `json:"min_khz,omitempty"`
	Max       int    `json:"max_khz,omitempty"`
	Governor  string `json:"governor,omitempty"`
}

// Rank is one rank in detail.
type Rank struct {
	Rank       int     `json:"rank"`
	Host       string  `json:"host"`
	PID        int     `json:"pid"`
	CPUs       string  `json:"cpus"`
	State      string  `json:"state"` // the kernel's letter, of its busiest process
	Stage      string  `json:"stage"`
	CPUPercent float64 `json:"cpu_percent"` // since the last look
	Figures    Figures `json:"figures"`
}

// Report is the steps of some hosts.
type Report struct {
	Steps  []Step        `json:"steps"`
	Stacks stacks.Report `json:"stacks,omitzero"` // if they were asked for
}

// Merge adds the report of other hosts.
func (r *Report) Merge(other Report) {
	r.Stacks.Merge(other.Stacks)
	for _, from := range other.Steps {
		for len(r.Steps) <= from.Step {
			r.Steps = append(r.Steps, Step{Step: len(r.Steps), Figures: map[Quantity]Spread{}})
		}
		to := &r.Steps[from.Step]
		to.Tasks += from.Tasks
		to.Hosts, to.Ranks = append(to.Hosts, from.Hosts...), append(to.Ranks, from.Ranks...)
		for quantity, spread := range from.Figures {
			to.Figures[quantity] = to.Figures[quantity].merge(spread)
		}
	}
}

// Sort puts ranks and hosts in order.
func (r *Report) Sort() {
	r.Stacks.Sort()
	for _, step := range r.Steps {
		slices.SortFunc(step.Ranks, func(a, b Rank) int { return a.Rank - b.Rank })
		slices.SortFunc(step.Hosts, func(a, b Host) int { return cmp.Or(len(a.Name)-len(b.Name), cmp.Compare(a.Name, b.Name)) })
	}
}

// CPUSeconds is the CPU time of all steps.
func (r *Report) CPUSeconds() (seconds float64) {
	for _, step := range r.Steps {
		seconds += step.Figures[CPU].Total
	}
	return seconds
}

// Job is a whole job's report.
type Job struct {
	ID      string  `json:"job"`
	Program string  `json:"program"`
	Seconds float64 `json:"wall_seconds"`
	// CPUsPerRank is what a rank was meant to keep busy.
	CPUsPerRank int `json:"cpus_per_rank"`
	Report
	// Silent is the hosts that did not answer.
	Silent []string `json:"silent_hosts,omitempty"`
}

// Efficiency is the part of the ranks' CPUs that they kept busy.
func (j *Job) Efficiency() float64 {
	tasks := 0
	for _, step := range j.Steps {
		tasks += step.Tasks
	}
	return j.CPUSeconds() / max(j.Seconds*float64(tasks*j.CPUsPerRank), 1e-9)
}

// Imbalance is how much more CPU time the busiest launched rank took than the
// average one, as a part of the latter.
func (j *Job) Imbalance() float64 {
	if len(j.Steps) == 0 || j.Steps[0].Figures[CPU].Total == 0 {
		return 0
	}
	cpu := j.Steps[0].Figures[CPU]
	return cpu.Max.Value/cpu.Mean() - 1
}
