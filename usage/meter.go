package usage

import (
	"maps"
	"slices"
	"sync"
	"syscall"
	"time"
)

// Meter measures the ranks of one host. It looks when asked, and otherwise just
// often enough to remember the peaks of processes that come and go.
type Meter struct {
	root      string               // of sysfs
	processes func() map[int][]int // of each task, by its PID

	mu      sync.Mutex
	tasks   []*Task
	energy  *energy
	started map[int]int // the energy counter when each step began
	timer   *time.Timer
	stopped bool
}

// Task is a rank to measure.
type Task struct {
	Step, Rank, PID int
	// Describe is asked for the rank's CPUs and where it stands.
	Describe func() (cpus, stage string)

	figures    Figures
	pids       []int
	state      string
	lastCPU    int
	ended      bool
	since      time.Time // of the look that cpuPercent is measured from
	cpuThen    float64
	cpuPercent float64
}

// The unasked looks take about a 4,000th of one core.
const (
	restFactor  = 4000
	shortestGap = time.Second
	longestGap  = time.Minute
	// energyDelay keeps the first read of the counters out of the launch.
	energyDelay = 20 * time.Millisecond
)

// NewMeter returns a Meter for the processes that a function lists.
func NewMeter(root string, processes func() map[int][]int) *Meter {
	return &Meter{root: root, processes: processes, started: map[int]int{}}
}

// Add starts to measure a rank.
func (m *Meter) Add(t *Task) {
	m.mu.Lock()
	defer m.mu.Unlock()
	t.figures, t.since = Figures{}, time.Now()
	m.tasks = append(m.tasks, t)
	if _, begun := m.started[t.Step]; !begun && m.energy != nil {
		m.energy.update()
		m.started[t.Step] = m.energy.microjoules
	}
	if m.timer == nil {
		m.timer = time.AfterFunc(energyDelay, m.tick)
	}
}

func (m *Meter) tick() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.stopped {
		return
	}
	began := time.Now()
	if m.energy == nil {
		m.energy = newEnergy(m.root)
	} else {
		m.look()
	}
	m.timer.Reset(min(max(restFactor*time.Since(began), shortestGap), longestGap))
}

// Stop ends the unasked looks.
func (m *Meter) Stop() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.stopped = true
}

// End takes the kernel's account of a rank that has been reaped.
func (m *Meter) End(t *Task, account *syscall.Rusage) {
	const kibibyte, block = 1024, 512
	m.mu.Lock()
	defer m.mu.Unlock()
	t.ended, t.pids, t.cpuPercent, t.Describe = true, nil, 0, nil
	t.raise(Figures{
		CPU: time.Duration(account.Utime.Nano() + account.Stime.Nano()).Seconds(), Pages: float64(account.Majflt),
		PeakRSS: float64(account.Maxrss * kibibyte), Read: float64(account.Inblock * block), Written: float64(account.Oublock * block),
	})
	// Its peaks now stand for it in the averages.
	t.figures[RSS] = t.figures[PeakRSS]
	if peak, known := t.figures[PeakVM]; known {
		t.figures[VM] = peak
	}
}

// Peak returns the most memory that a rank was seen to have.
func (m *Meter) Peak(t *Task) float64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	return t.figures[PeakRSS]
}

// raise never lowers a figure: a process that has gone takes its counters with it.
func (t *Task) raise(now Figures) {
	for quantity, value := range now {
		if quantity == RSS || quantity == VM || quantity == Frequency {
			t.figures[quantity] = value
		} else {
			t.figures[quantity] = max(t.figures[quantity], value)
		}
	}
}

func (m *Meter) look() {
	if m.energy != nil {
		m.energy.update()
	}
	trees := m.processes()
	for _, t := range m.tasks {
		if t.ended {
			continue
		}
		processes := map[int]process{}
		for _, pid := range trees[t.PID] {
			if p, ok := readProcess(pid); ok {
				processes[pid] = p
			}
		}
		if len(processes) > 0 {
			t.update(slices.Sorted(maps.Keys(processes)), processes, m.root)
		}
	}
}

func (t *Task) update(pids []int, processes map[int]process, root string) {
	sum, busiest := Figures{}, processes[pids[0]]
	for _, pid := range pids {
		p := processes[pid]
		for quantity, value := range p.figures {
			sum[quantity] += value
		}
		if p.state == "R" && busiest.state != "R" || p.state == busiest.state && p.figures[CPU] > busiest.figures[CPU] {
			busiest = p
		}
	}
	if khz, ok := readNumber(cpufreqFile(root, busiest.lastCPU, "cur_freq")); ok {
		sum[Frequency] = float64(khz)
	}
	t.raise(sum)
	t.pids, t.state, t.lastCPU = pids, busiest.state, busiest.lastCPU
	// The kernel counts in hundredths of a second, which a shorter time would magnify.
	if elapsed := time.Since(t.since); elapsed > 500*time.Millisecond || t.cpuThen == 0 {
		t.cpuPercent = 100 * (t.figures[CPU] - t.cpuThen) / elapsed.Seconds()
		t.since, t.cpuThen = time.Now(), t.figures[CPU]
	}
}

// Report measures now. With detail, it has each rank and the pids.
func (m *Meter) Report(host string, detail bool) (report Report) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.look()
	hosts := map[int]*Host{}
	for _, t := range m.tasks {
		step := Step{Step: t.Step, Tasks: 1, Figures: map[Quantity]Spread{}}
		for quantity, value := range t.figures {
			step.Figures[quantity] = single(Extreme{value, t.Rank, host})
		}
		if hosts[t.Step] == nil {
			hosts[t.Step] = m.describeHost(host, t)
		}
		if detail {
			hosts[t.Step].PIDs = append(hosts[t.Step].PIDs, t.pids...)
			step.Ranks = []Rank{t.describe(host)}
		}
		report.Merge(Report{Steps: []Step{step}})
	}
	for step, host := range hosts {
		report.Steps[step].Hosts = []Host{*host}
	}
	return report
}

func (m *Meter) describeHost(name string, t *Task) *Host {
	host := &Host{Name: name, Scaling: readScaling(m.root, t.lastCPU)}
	if m.energy != nil && len(m.energy.counters) > 0 {
		host.Joules = new(float64(m.energy.microjoules-m.started[t.Step]) / 1e6)
	}
	return host
}

func (t *Task) describe(host string) Rank {
	rank := Rank{Rank: t.Rank, Host: host, PID: t.PID, Stage: "exited", CPUPercent: t.cpuPercent, Figures: maps.Clone(t.figures)}
	if !t.ended {
		rank.State = t.state
		rank.CPUs, rank.Stage = t.Describe()
	}
	return rank
}
