// Package rankmap decides where ranks run, in two pure steps. Assign puts ranks
// onto hosts; Place puts one host's ranks onto its CPUs and devices. The options
// of every launcher are read into one Policy, which steers both.
package rankmap

import "gompiexec/topology"

// Limits, set far above real use.
const (
	MaxRanks        = 1 << 24
	MaxRanksPerHost = 1<<16 - 1 // PMIx numbers a host's ranks in 16 bits
)

// Policy is how the user wants ranks placed. The zero value is the default.
type Policy struct {
	Spread        Spread
	Plane         int    // ranks in a row that CycleHosts gives a host; 0 means 1
	HostOrder     Layout // for ListedHosts: Host indexes the distinct hosts of a list
	PerHost       int    // replaces each host's slots
	Oversubscribe Oversubscription
	SkipLocal     bool // leave out the launching host

	MapIsGiven bool
	MapTo      topology.Level // the objects that a host's ranks take in turn
	MapStride  int            // objects that count as one; 0 means 1
	PerObject  int            // fill each object with so many, instead of taking turns
	Device     string         // fill NUMA nodes in order of distance from this
	Span       bool           // balance over all hosts, instead of filling each

	Ranking Ranking

	Bind          Bind
	CPUsPerRank   int
	Unit          Unit         // of CPUsPerRank
	Sparse        bool         // take the first thread of every core before any second one
	Excluded      topology.Set // the kernel's numbers of CPUs not to use
	ThreadsAsCPUs bool         // count hardware threads where we would count cores
	CPUSet        topology.Set // logical numbers of the only CPUs to use
	Rankfile      []RankfileLine

	Memory      Memory
	GPUsPerRank int
	NICsPerRank int  // at most one
	Torch       bool // it will use the GPU that has its local number
	OpenMP      bool // tell it each rank's threads and places
}

// Unit is what a number of CPUs counts. Each spelling of the option has its owner's.
type Unit int

// The units.
const (
	Cores         Unit = iota
	Threads            // hardware threads, core by core
	KernelThreads      // hardware threads in the kernel's order, which mostly has second threads last
)

// Spread is how ranks are dealt to hosts.
type Spread int

// The ways to deal ranks to hosts.
const (
	FillSlots   Spread = iota // each entry up to its slots
	CycleHosts                // each host in turn
	OnePerEntry               // each entry in turn, whatever its slots
	ListedHosts               // as HostOrder says
)

// Oversubscription says what happens when ranks outnumber slots or CPUs.
type Oversubscription int

// The answers to oversubscription.
const (
	Warn Oversubscription = iota
	Allow
	Refuse
)

// Ranking is how mapped ranks are numbered. The zero value keeps the order in
// which they were mapped.
type Ranking struct {
	BySlot  bool           // all ranks of a host in a row
	ByHost  bool           // the hosts in turn
	By      topology.Level // a host's objects in turn
	ByMapTo bool           // By is Policy.MapTo
	Fill    bool           // all ranks of an object in a row
	Span    bool           // the objects of all hosts in turn
}

// Bind says which CPUs a mapped rank may run on.
type Bind struct {
	To          BindTarget
	Level       topology.Level // for Objects
	Count       int            // objects for each rank; 0 means 1
	Lists       []topology.Set // for CPULists: the kernel's numbers, by local rank
	Device      string         // for NearDevice: a kind, a name or an address
	IfSupported bool           // leave ranks unbound if the host lacks Level
	Overload    bool           // ranks may share CPUs
}

// BindTarget is a way to choose a rank's CPUs.
type BindTarget int

// The ways to choose a rank's CPUs.
const (
	Automatic BindTarget = iota
	Nothing
	Objects
	CPULists
	EachCPU    // one CPU each, in the kernel's order
	EachListed // one of CPUSet each, in order
	Shares     // an equal share of the cores
	NearDevice
)

// Memory says from which NUMA nodes ranks get memory.
type Memory struct {
	Set   bool
	Mode  topology.MemoryMode
	Nodes []topology.Set // by local rank; none means the nodes of the rank's CPUs
}

// ChoosesCPUs reports whether the user said anything about the CPUs in a host.
func (p *Policy) ChoosesCPUs() bool {
	return p.mapsToObjects() || p.Bind.To != Automatic || p.CPUsPerRank > 0 || !p.CPUSet.Empty() || p.Rankfile != nil
}

// promisesCPUs reports whether ranks that would share their CPUs are an error.
func (p *Policy) promisesCPUs() bool {
	return p.WantsRoom() && p.Oversubscribe != Allow
}

// WantsRoom reports whether ranks move on to the next host when they find no CPUs of their own.
func (p *Policy) WantsRoom() bool {
	return p.CPUsPerRank > 1 && !p.Bind.Overload && p.Device == "" && p.Bind.To != Nothing && !p.namesCPUs()
}

// IsDefaultInHost reports whether Place does just the default placement, which
// cannot fail.
func (p *Policy) IsDefaultInHost() bool {
	return !p.ChoosesCPUs() && !p.OpenMP && !p.Memory.Set && !p.NeedsDevices() && p.Oversubscribe != Refuse && p.Ranking.By == 0
}

// NeedsDevices reports whether Place looks at the topology's devices.
func (p *Policy) NeedsDevices() bool {
	return p.Device != "" || p.Bind.To == NearDevice || p.GPUsPerRank > 0 || p.NICsPerRank > 0 || p.Torch
}

// AssignsByHardware reports whether Assign needs the hosts' topologies.
func (p *Policy) AssignsByHardware() bool {
	return p.PerObject > 0 || p.Device != "" || p.Span && p.MapTo != 0 || p.Ranking.Span
}

// ForSpawn returns the policy less what fixes the hosts of the launched ranks.
func ForSpawn(p Policy) Policy {
	if p.Rankfile != nil || p.Spread == ListedHosts || p.Spread == OnePerEntry {
		p.Rankfile, p.Spread = nil, FillSlots
	}
	p.PerHost, p.PerObject, p.Span, p.Ranking = 0, 0, false, Ranking{}
	return p
}

// Width is how many cores, or hardware threads, each rank takes.
func (p *Policy) Width() int {
	_, width := p.seatSize()
	return width
}

// CPUs counts the cores, or hardware threads, that ranks may use on a host.
func (p *Policy) CPUs(t *topology.Topology) int { return len(newHardware(p, t).objects(p.cpuLevel())) }

// DefaultAsOpenMPI fills in what was left open as Open MPI 4 does: by core for
// up to two ranks, and by NUMA node for more.
func (p *Policy) DefaultAsOpenMPI(ranks int) {
	open := p.Bind.To == Automatic || p.Bind.To == Objects && p.Bind.Count == 0 && !p.MapIsGiven
	if !open || p.mapsToObjects() || p.PerObject > 0 || p.CPUsPerRank > 0 || p.Rankfile != nil {
		return
	}
	p.MapTo = topology.NUMA
	if ranks <= 2 {
		p.MapTo = p.cpuLevel()
	}
}

// hasOwnCount reports whether the policy, and not their slots, says how many ranks hosts take.
func (p *Policy) hasOwnCount() bool { return p.PerHost > 0 || p.PerObject > 0 }

func (p *Policy) mapsToObjects() bool {
	return p.MapTo != 0 && p.MapTo != topology.Machine || p.Device != ""
}

// cpuLevel is what counts as one CPU.
func (p *Policy) cpuLevel() topology.Level {
	if p.ThreadsAsCPUs || p.MapTo == topology.Thread {
		return topology.Thread
	}
	return topology.Core
}

func (p *Policy) rankLevel() topology.Level {
	if p.Ranking.ByMapTo {
		return p.MapTo
	}
	return p.Ranking.By
}
