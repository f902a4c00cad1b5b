// Package wire holds the messages between the launcher and its agents, and
// carries them over a byte stream or in memory. Both ends are built from one source,
// so the format has no versions.
//
// An agent says Hello. The launcher may Survey its hardware, and then sends the
// Job and each World. While ranks run, Output, PMI and Exited go up, and Input,
// Signal and PMI come down. Finish ends the job, and Done answers it.
package wire

import (
	"cmp"
	"net/netip"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"gompiexec/pmi"
	"gompiexec/rankmap"
	"gompiexec/stacks"
	"gompiexec/usage"
)

// Version is the release.
const Version = "0.1.0"

// HostID numbers the hosts of a job, in the order that they were dialled. The layouts of
// its worlds use the same numbers.
type HostID int

// Keeper is the ID of the process that holds warm agents. It relays, and has no ranks.
const Keeper HostID = -1

// HostIDs converts the hosts of a layout.
func HostIDs(hosts []int) []HostID {
	ids := make([]HostID, len(hosts))
	for i, host := range hosts {
		ids[i] = HostID(host)
	}
	return ids
}

// Limits is soft resource limits, and a umask.
type Limits struct {
	Soft  map[int]uint64
	Umask int
}

// Hello is an agent's first message.
type Hello struct {
	Hostname string
	// Identity is equal for two agents that are one user on one host.
	Identity string
	// Network is equal for two that have the same interfaces. Addresses is those of IPv4, but for loopback.
	Network   string
	Addresses []netip.Addr
	CPUs      int
	Local     bool     // the agent runs inside the launcher
	BusyPorts []uint16 // the TCP ports that something listens on
}

// Survey asks for the host's Hardware.
type Survey struct {
	Devices bool
	// Torch asks for a Store, among the ports and on the interface if those are given.
	Torch     bool
	Ports     PortRange
	Interface string
}

// Hardware answers Survey.
type Hardware struct {
	rankmap.Host
	Store netip.AddrPort // where PyTorch's could listen
}

// Sweep ends all that is left of the job with a mark.
type Sweep struct{ Mark uint64 }

// Job is what holds for every rank that an agent will start.
type Job struct {
	ID      string
	Restart int
	// MarkSeed, if not 0, gives the mark of each host's processes when its ID is added.
	MarkSeed uint64
	Env      []string // the launcher's, less what is bound to its host
	// Stale is variables of an earlier job, which a warm agent may have inherited.
	Stale  []string
	Unset  []string // variables that ranks do not inherit; NAME* is a prefix
	Limits Limits
	// InFiles is variables that a file of parameters stands for, and that get no default from us.
	InFiles              []string
	Interface            string // a name or a subnet: the one for the ranks' traffic, if not empty
	NoHostnames          bool   // do not tell MPICH what each host is called
	FinalUsage           bool
	FaultTolerant        bool
	KeepGoing            bool
	Backtrace, AllFrames bool
	InBatch              bool // a batch system may signal any of the job's processes
	HostTimeout          time.Duration
	Grace                time.Duration
	Output               OutputSettings
	Apinfo               int // its version
}

// OutputSettings says how an agent collects output.
type OutputSettings struct {
	Window        int     // how much of each stream may be on its way
	Terminal      [2]bool // by Stream: give the ranks a terminal
	Rows, Columns uint16
	LineBuffered  bool  // ranks write each line at once, and none is sent before its end
	WholeLines    bool  // none is sent before its end, and each gets one
	Merged        bool  // stderr goes with stdout
	From          []int // the only ranks whose output is wanted, if not nil
}

// World starts ranks. Every agent gets every world, with ranks for it or not.
type World struct {
	pmi.World
	Names    []string // of the hosts, as the user wrote them
	NetNamed []HostID // those whose netname the user gave
	// SharedAddresses is those that several hosts have.
	SharedAddresses []netip.Addr
	Preload         *Preload // nil if there is nothing to copy
	Torch           *Torch
	Commands        []Command
	Env             []string // for all commands
	Input           InputRoute
	APID            string
	ControlPorts    string
	Secret          uint64
}

// Torch is what --torch adds to a world.
type Torch struct {
	Address      string // of the store
	Port         uint16
	Restarts     int
	PlansThreads bool
}

// Bindings is the launcher's plan for a host's ranks in the next World. Without
// it, the agent does the default placement.
type Bindings struct{ ByLocalRank []rankmap.Binding }

// Command is one program of a world.
type Command struct {
	Args        []string // the program first
	PerRank     bool     // %t and %o in Args stand for the rank and its offset
	Listed      []int    // the ranks in the order that gives their offsets, if that is not the rank
	CPUsPerRank int
	Dir         string
	DirIsGiven  bool // else it is the launcher's, which a host may lack
	Path        string
	Env         []string
	// With Selective, ranks inherit only the variables that Inherit names.
	Selective bool
	Inherit   []string
	Unset     []string // as for the Job
}

// InputRoute says which ranks get our stdin.
type InputRoute struct {
	Rank   int  // or AllRanks or NoRank
	Direct bool // the rank is in this process's care, and gets the file itself
	// Terminal, if not nil, gives the rank a terminal of its own, for its output too.
	Terminal *TerminalSize
}

// TerminalSize is also the message that changes it.
type TerminalSize struct{ Rows, Columns uint16 }

// The values of InputRoute.Rank that are not a rank.
const (
	AllRanks = -1
	NoRank   = -2
)

// Started says that a host has started all its ranks of a world.
type Started struct {
	World    int
	Warnings []string
}

// Failed says that an agent cannot do its part.
type Failed struct {
	Status int
	Proc   *pmi.Proc // the rank that it concerns, if any
	Cause  string    // continues "rank 3 on node2 (./app) ", or "node2: "
	// Unstarted is the world that could not be started, if it is that. An Exit follows for
	// each of its ranks here.
	Unstarted *int
	IsNews    bool // it explains a failure that is known, and ends nothing
}

// Cancel kills the ranks of one world.
type Cancel struct{ World int }

// Retire says that all ranks of a world have ended.
type Retire struct{ World int }

// The exit statuses that are ours, not a rank's.
const (
	StatusFailure       = 1
	StatusUsage         = 2
	StatusTimeout       = 124
	StatusCannotExecute = 126
	StatusNotFound      = 127
	StatusSignal        = 128 // plus the signal's number
	StatusLaunchFailure = 255
)

// Exited reports ranks that have ended.
type Exited struct{ Ranks []Exit }

// Exit is the end of one rank.
type Exit struct {
	Proc   pmi.Proc
	Status syscall.WaitStatus
	Stage  pmi.Stage
	ByUs   bool // the agent signalled it, so its status tells nothing
	// Explanation continues the line about a failure, as with where the core is.
	Explanation string
	UnusedMPI   string // the MPI program of a rank that has never called us, if it is known to have one
}

// Disconnected says that a rank's MPI program has ended without finalizing, and that
// the rank takes no more part in fences. An Exit follows when the rank itself ends.
type Disconnected struct{ Proc pmi.Proc }

// LastStack is that of a rank that is dying, with --backtrace.
type LastStack struct {
	Stack  stacks.Stack
	Member stacks.Member
}

// AskLastWords asks for LastWords.
type AskLastWords struct{ Proc pmi.Proc }

// LastWords says that the error text of a rank that failed has been sent.
type LastWords struct {
	Proc        pmi.Proc
	Explanation string // as for an Exit, if that has yet to come
}

// Remains tells of processes that are left when their rank has ended.
type Remains struct {
	Fate  Fate
	Proc  *pmi.Proc // nil if the rank is not known
	Names []string
	More  int // processes that are not named
}

// Fate is what has become of Remains.
type Fate int

// The fates.
const (
	Awaited   Fate = iota // the job waits for them; this comes every second
	CutShort              // they were ended while at work
	EndedIdle             // they were ended
	Spared                // they are a shared service, and stay
)

// Stream is stdout or stderr.
type Stream int

// The streams.
const (
	Stdout Stream = iota
	Stderr
)

// Output is bytes that a rank wrote. It ends with a newline, unless the rest of
// the line is slow to come, is too long, or never will.
type Output struct {
	Proc   pmi.Proc
	Stream Stream
	Open   bool   // more of the last line is to come, and others should wait for it
	Raw    bool   // it comes from the rank's own terminal, and is for ours as it is
	Data   []byte `cbor:"-"`
}

// Cost is how much of the window the message takes.
func (o *Output) Cost() int { return len(o.Data) + 256 }

// OutputTaken gives an agent back some of its window.
type OutputTaken struct {
	Stream Stream
	Cost   int
}

// Input is bytes of our stdin. None means its end.
type Input struct {
	// Offered bytes are still in our stdin, and stay there unless a rank reads them.
	Offered bool
	Data    []byte `cbor:"-"`
}

// InputTaken says that a host has passed on input, or that its ranks want no more.
// Of an offer, it counts the bytes that a rank has read.
type InputTaken struct {
	Bytes  int
	Closed bool
}

// Signal asks an agent to signal its ranks. From an agent, it reports a signal
// that the agent got.
type Signal struct{ Signal syscall.Signal }

// SignalName is like "SIGSEGV".
func SignalName(signal syscall.Signal) string {
	return cmp.Or(unix.SignalName(signal), "signal "+strconv.Itoa(int(signal)))
}

// Suspended confirms a Signal of SIGTSTP.
type Suspended struct{}

// AskIdle asks which live ranks are in no fence.
type AskIdle struct{}

// Idle answers AskIdle.
type Idle struct{ Ranks []pmi.Proc }

// Query asks what the ranks have used.
type Query struct {
	ID     int
	Detail bool
	Stacks *stacks.Options // nil for none
	// OneMPIRank takes the stack of just one rank that has begun to use MPI.
	OneMPIRank bool
}

// Usage answers a Query, for the frame's hosts. Before Done, one with the ID
// FinalQuery is sent if the Job asks for it.
type Usage struct {
	ID     int
	Report usage.Report
}

// FinalQuery is the ID of a job's last Usage.
const FinalQuery = -1

// Finish ends the job. A later one may be more urgent.
type Finish struct{ Urgency Urgency }

// Urgency is how much a Finish cuts short.
type Urgency int

// The urgencies.
const (
	// Settle is for when all ranks have ended. What they have left may finish its work.
	Settle Urgency = iota
	// Hurry takes that time away.
	Hurry
	// KillRunning kills the ranks that still run. What the others have left may finish.
	KillRunning
	// KillAll spares nothing but shared services.
	KillAll
)

// Done is an agent's last message: all output is sent, and nothing is left.
type Done struct{}

// PMI passes between the two halves of the PMI store.
type PMI struct{ pmi.Message }
