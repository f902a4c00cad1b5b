package job

import (
	"time"

	"gompiexec/launcher/plan"
	"gompiexec/launcher/wire"
	"gompiexec/pmi"
	"gompiexec/usage"
)

// Effect is something for the launcher to do, or to begin. None may block.
type Effect interface{ effect() }

// Task is an effect that may take for ever, as on a dead file server. It ends with Finished.
type Task int

// The tasks.
const (
	none Task = iota
	// Joining waits for a turn in the pool.
	Joining
	// Preparing makes the Planner.
	Preparing
	// Showing and Opening are begun by Show and Open.
	Showing
	Opening
	// Stopping stops the launcher, until it is continued.
	Stopping
	// Releasing ends the fleet, and leaves the pool or its queue.
	Releasing
	// Flushing waits until all that is queued has been written. No rank's output follows.
	Flushing
	// Closing is begun by Close.
	Closing
)

// Connect reaches hosts. Alone says that the job has no other.
type Connect struct {
	Targets []wire.Target
	Alone   bool
}

// GiveJob sends hosts the wire.Job.
type GiveJob struct{ Hosts []*plan.Host }

// Send sends hosts a message.
type Send struct {
	Hosts   []wire.HostID
	Message wire.Message
}

// Write writes a rank's output.
type Write struct {
	Host   *plan.Host
	Output *wire.Output
}

// Say writes a message of ours to stderr.
type Say struct{ Text string }

// Print writes text to stderr as it is.
type Print struct{ Text string }

// After brings the Timer when the delay has passed.
type After struct {
	Delay time.Duration
	Timer Timer
}

// ReadHints calls the Planner's.
type ReadHints struct {
	Spawn *pmi.Spawn
	Dir   string
}

// Show prints a plan or, with none, the hardware.
type Show struct{ Plan *plan.Plan }

// Open creates a world's output files, reads those to preload, and fills in its APID, secret and ports.
type Open struct{ World *wire.World }

// Retire gives back what Open took.
type Retire struct{ World int }

// ForwardInput begins to send our stdin to hosts.
type ForwardInput struct{ Hosts []wire.HostID }

// InputTaken passes on a host's answer to that.
type InputTaken struct {
	Host wire.HostID
	wire.InputTaken
}

// Wants passes on what a host asks of the preloaded files, or nil if it has ended.
type Wants struct {
	Host wire.HostID
	*wire.Wants
}

// Answer answers Asked. The launcher fills in the job's ID and age.
type Answer struct {
	Caller int
	Usage  *usage.Job
}

// Charge records in the pool what the job has used so far.
type Charge struct{ Seconds float64 }

// Watch brings Watched after WatchTick. Only with CheckReader is the reader looked at.
type Watch struct {
	CheckReader, Patient bool
	Attempt              int
}

// WatchTick is how often an ending job looks for what is stuck.
const WatchTick = 250 * time.Millisecond

// Abandon drops the output that is yet to come from hosts.
type Abandon struct{ Hosts []wire.HostID }

// Close closes the output files, and reports the usage unless that is nil.
type Close struct{ Usage *usage.Job }

// Dismiss lets go of the fleet of an attempt, whose hosts have all ended. Their agents stay.
type Dismiss struct{}

// Recover is Preparing for a further attempt, after one with this planner.
type Recover struct {
	Attempt int
	Planner *plan.Planner
	Lost    []LostHost
}

// Exit is the last effect.
type Exit struct{ Status int }

func (Task) effect()         {}
func (Connect) effect()      {}
func (GiveJob) effect()      {}
func (Send) effect()         {}
func (Write) effect()        {}
func (Say) effect()          {}
func (Print) effect()        {}
func (After) effect()        {}
func (ReadHints) effect()    {}
func (Show) effect()         {}
func (Open) effect()         {}
func (Retire) effect()       {}
func (ForwardInput) effect() {}
func (InputTaken) effect()   {}
func (Wants) effect()        {}
func (Answer) effect()       {}
func (Charge) effect()       {}
func (Watch) effect()        {}
func (Abandon) effect()      {}
func (Close) effect()        {}
func (Dismiss) effect()      {}
func (Recover) effect()      {}
func (Exit) effect()         {}
