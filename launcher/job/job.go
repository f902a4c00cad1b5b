// Package job is the life of one job, as a state machine. Step takes an event and returns
// effects. It does no I/O, reads no clock and starts no goroutine, so nothing in it can
// block, and a simulation can drive it through any history.
//
// Each event has a handler that records what has happened. Then advance, alone, moves the
// job and its launches on to the phases that follow from that.
package job

import (
	"slices"
	"time"

	"gompiexec/launcher/cmdline"
	"gompiexec/launcher/plan"
	"gompiexec/launcher/wire"
	"gompiexec/pmi"
)

// phase is where a job stands. It goes through these in order, and may skip any up to
// finishing.
type phase int

const (
	queued    phase = iota // for a turn in a pool
	preparing              // its hosts are being looked up
	running                // worlds are launched, and run
	finishing              // the agents have been told to finish
	releasing              // they have; the fleet and the pool are being left
	flushing               // the ranks' output is being written
	closing                // files are being closed, and the usage report written
	reporting              // our own last words are being written
	over
)

// policy is what a job does when a rank or a host fails.
type policy int

const (
	endJob policy = iota
	keepGoing
	tellSurvivors
)

// Config is what a job needs to know of its launcher.
type Config struct {
	*cmdline.Request
	Secret           string // makes the names of its worlds unique, and hard to guess
	ErrorsOnTerminal bool
	InputOnTerminal  bool
	Measures         bool // Close is to have the usage, even without --report-usage
}

// Job is the state of one job.
type Job struct {
	Config
	outbox
	phase  phase
	policy policy
	attempt

	attempts     attempts
	turn         turn
	suspension   suspension
	terminalSize wire.TerminalSize
}

// attempt is what a restart forgets.
type attempt struct {
	planner  *plan.Planner
	hosts    hostTable
	launches []*launch // they take turns, so that each sees which slots the last one left
	worlds   []*world  // by ID
	root     *pmi.Root
	logged   map[string]bool // topics of MPI libraries' messages

	verdict    verdict
	ending     ending
	survivors  survivors
	statistics statistics
	diagnosis  diagnosis
	backtraces backtraces
}

// New returns a job that waits for Begun.
func New(config Config) *Job {
	j := &Job{Config: config}
	if config.FaultTolerant {
		j.policy = tellSurvivors
	} else if config.KeepGoing {
		j.policy = keepGoing
	}
	j.beginAttempt()
	return j
}

func (j *Job) beginAttempt() {
	j.attempt = attempt{logged: map[string]bool{}, verdict: verdict{outbox: &j.outbox}}
	j.root = pmi.NewRoot(func(hosts []int, m pmi.Message) { j.send(wire.HostIDs(hosts), &wire.PMI{Message: m}) }, j.KeepGoing)
	j.stamp = j.attempts.number
}

// Step takes the next event. The effects are to be carried out in order, before the next Step.
func (j *Job) Step(event Event) []Effect {
	j.effects = j.effects[:0]
	if j.phase != over {
		j.handle(event)
		j.advance()
	}
	return j.effects
}

func (j *Job) handle(event Event) {
	switch e := event.(type) {
	case Received:
		if e.Job == j.attempts.number {
			j.receive(wire.Frame(e))
		}
	case WarningDue:
		j.warnRanks()
	case Begun:
		j.begin()
	case Waiting:
		j.noteStanding(e.Standing)
	case Prepared:
		j.prepared(e.Planner)
	case HintsRead:
		j.attempts.tasks--
		j.hintsRead(e)
	case Finished:
		j.taskFinished(e)
	case Signalled:
		j.signalled(e.Signal)
	case Relayed:
		j.tell(&wire.Signal{Signal: e.Signal})
	case Timer:
		j.timerFired(e)
	case Watched:
		j.watched(e)
	case StreamFailed:
		j.streamFailed(e)
	case Asked:
		j.query(e.Query, e.Caller)
	case Resized:
		j.terminalSize = wire.TerminalSize(e)
		if len(j.worlds) > 0 {
			j.send([]wire.HostID{j.hostOf(pmi.Proc{Rank: j.InputRank}).ID}, new(j.terminalSize))
		}
	case Noted:
		j.say(e.Text)
	}
}

func (j *Job) timerFired(t Timer) {
	if t.attempt != j.attempts.number && !slices.Contains([]timerKind{timeoutTimer, ctrlCTimer, stopTimer}, t.kind) {
		return
	}
	switch t.kind {
	case steadyTimer:
		j.attempts.isSteady = true
	case pauseTimer:
		if j.phase == preparing {
			j.emit(j.attempts.recovery)
		}
	case timeoutTimer:
		j.timedOut()
	case graceTimer:
		j.finish(wire.KillAll)
	case complaintTimer:
		j.verdict.due = true
	case initTimer:
		j.lookAtInit()
	case backtraceTimer:
		j.backtraces.due = true
	case ctrlCTimer, ctrlCHintTimer:
		j.afterCtrlC(t.kind)
	case stopTimer:
		j.stopUnconfirmed(t.number)
	case turnTimer:
		j.turnTimedOut()
	case progressTimer:
		j.showProgress()
	case settleTimer:
		j.settled(t.number)
	case queryTimer:
		j.endQuery(t.number)
	case chargeTimer:
		j.charge(t.number)
	case exitTimer:
		j.ending.task = none
	}
}

func (j *Job) taskFinished(e Finished) {
	switch e.Task {
	case Joining:
		j.admitted(e)
	case Showing, Opening:
		j.attempts.tasks--
		j.launchTaskFinished(e)
	case Stopping:
		j.resumed()
	default:
		j.endingTaskFinished(e)
	}
}

// advance takes constant time unless a phase changes, as it follows every frame.
func (j *Job) advance() {
	j.tellSurvivors()
	j.advanceLaunches()
	if j.phase == running && len(j.launches) == 0 && j.planner.Held() == 0 {
		j.judgeSurvival()
		j.finish(wire.Settle)
	}
	j.advanceEnding()
	j.announce()
	j.showBacktraces()
}

// outbox gathers the effects of one Step.
type outbox struct {
	effects []Effect
	stamp   int // the attempt, for timers
}

func (o *outbox) emit(e Effect)   { o.effects = append(o.effects, e) }
func (o *outbox) say(text string) { o.emit(Say{text}) }

func (o *outbox) after(delay time.Duration, kind timerKind, number int) {
	o.emit(After{delay, Timer{kind, number, o.stamp}})
}

func (o *outbox) send(hosts []wire.HostID, m wire.Message) {
	if len(hosts) > 0 {
		o.emit(Send{hosts, m})
	}
}

// tell sends a message to all working hosts, and returns how many those are.
func (j *Job) tell(m wire.Message) int {
	ids := j.hosts.in(working)
	j.send(ids, m)
	return len(ids)
}
