// Package cmdline reads a command line into a Request. One table of options
// gives the parser, the help, the manual page and the shell completions.
package cmdline

import (
	"syscall"
	"time"

	"gompiexec/launcher/streams"
	"gompiexec/launcher/wire"
	"gompiexec/machines"
	"gompiexec/rankmap"
)

// Mode is what to do. The first bare word is always the user's program, so
// modes are options.
type Mode int

// The modes.
const (
	Launch Mode = iota
	DryRun
	Check
	RunSweep
	ShowTopology
	ShowApinfo
	Stat
	Shares
	ImportUsage
	StopWarm
	PrintText // help, the version, or a generated file
)

// Request is all that the user asked for.
type Request struct {
	Mode    Mode
	Text    string // for PrintText
	Path    string // for ShowApinfo and ImportUsage
	Stat    StatRequest
	Sweep   Sweep
	site    *siteFiles
	JSON    bool
	Verbose bool
	Quiet   bool
	// IsErrand is set in a launch of our own, which runs --stat on another host.
	IsErrand bool

	Commands  []Command
	MultiProg *MultiProg
	Preload   Preload
	Env       []string // for all commands
	Unset     []string
	// InFiles names the variables that files of parameters stand for. Our defaults must not hide them.
	InFiles   []string
	Umask     *int
	Singleton int // the PID of -pmi_args, if a program has started us for its spawns
	Universe  int // 0 for the default, -1 for unlimited
	// MemoryKinds is MPI's mpi_memory_alloc_kinds.
	MemoryKinds string

	Machines        machines.List // from a file that was named
	DefaultMachines machines.List // the same, for outside an allocation
	MachinesPath    string
	BatchSystem     string // the only one to look for, if not empty
	Access          wire.Access
	// SSHArgs and SrunArgs join Access.Args, if that is for their program.
	SSHArgs, SrunArgs []string
	Interface         string
	NoHostnames       bool

	Policy       rankmap.Policy // the first command's
	OpenMPI      bool           // follow Open MPI where launchers cannot both be right
	TopologyRoot string
	ShowPlan     bool

	Output    streams.Options
	InputRank int
	Apinfo    int

	FaultTolerant     bool // it keeps going too
	Restarts          int
	Warning           Warning
	KeepGoing         bool
	Timeout           time.Duration
	StateOnTimeout    bool
	NoStacksOnTimeout bool
	Backtrace         bool
	Grace             time.Duration
	GraceIsGiven      bool
	ShowStatuses      bool
	ReportUsage       bool
	UsageFile         string

	Pool            string
	PoolWait        time.Duration
	PoolWaitIsGiven bool
}

// Warning is a signal for the ranks, some time before the job's end.
type Warning struct {
	Signal syscall.Signal // 0 for none
	Before time.Duration
}

// Preload is what to copy to the hosts.
type Preload struct {
	Programs bool
	Files    []string
	Dir      string // for the cache, if not the default
	CacheMiB int64
}

// IsWanted reports whether there is anything to copy.
func (p Preload) IsWanted() bool { return p.Programs || p.Files != nil }

// Command is one program of the job.
type Command struct {
	wire.Command
	Ranks int // 0 if not given
	Soft  []rankmap.Triplet
	Hosts machines.List
	Arch  string
	// Machines is its own machines file, if commands name different ones.
	Machines machines.List
	Policy   *rankmap.Policy

	placings []placing
}
