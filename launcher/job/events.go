package job

import (
	"syscall"

	"gompiexec/launcher/plan"
	"gompiexec/launcher/wire"
)

// Event is something that has happened to a job.
type Event interface{ event() }

// Begun is the first event.
type Begun struct{}

// WarningDue is the time of --signal.
type WarningDue struct{}

// Received is a frame from the fleet of the attempt that its Job names. Each host that was connected ends with a Done or a Lost.
type Received wire.Frame

// Signalled is a signal to the launcher. A TSTP that a CONT has followed is left out.
type Signalled struct{ Signal syscall.Signal }

// Relayed is a signal for the ranks alone, which a sweep has got.
type Relayed struct{ Signal syscall.Signal }

// Timer is the end of an After.
type Timer struct {
	kind    timerKind
	number  int
	attempt int
}

type timerKind int

const (
	timeoutTimer timerKind = iota
	graceTimer
	complaintTimer
	backtraceTimer
	initTimer
	steadyTimer
	pauseTimer
	ctrlCTimer
	ctrlCHintTimer
	stopTimer
	turnTimer
	progressTimer
	settleTimer
	queryTimer
	chargeTimer
	exitTimer
)

// Waiting says where the job stands in its pool's queue.
type Waiting struct{ Standing string }

// Prepared ends Preparing or Recover, unless that fails.
type Prepared struct{ Planner *plan.Planner }

// HintsRead answers ReadHints.
type HintsRead struct {
	Hints plan.Hints
	Err   error
}

// Finished is the end of a Task.
type Finished struct {
	Task Task
	Err  error
}

// Watched answers Watch.
type Watched struct {
	OutputWaits, ReaderIsStuck bool
	Attempt                    int
}

// StreamFailed says that our input cannot be read, or a file of output written.
type StreamFailed struct {
	Action string // continues "cannot "
	Err    error
}

// Asked is a question of --stat's, for Answer. Callers are numbered from 1.
type Asked struct {
	Caller int
	Query  wire.Query
}

// Resized tells the size of our terminal, if a rank is to have that.
type Resized wire.TerminalSize

// Noted is something for the user to know, which changes nothing.
type Noted struct{ Text string }

func (Begun) event()        {}
func (Received) event()     {}
func (Signalled) event()    {}
func (Timer) event()        {}
func (Waiting) event()      {}
func (Prepared) event()     {}
func (HintsRead) event()    {}
func (Finished) event()     {}
func (Watched) event()      {}
func (StreamFailed) event() {}
func (Asked) event()        {}
func (Resized) event()      {}
func (WarningDue) event()   {}
func (Relayed) event()      {}
func (Noted) event()        {}
