package job

import (
	"errors"
	"fmt"
	"syscall"
	"time"

	"gompiexec/launcher/wire"
)

// ending is the one path that every job takes from finishing on.
type ending struct {
	urgency  wire.Urgency
	pressure pressure
	task     Task // the one that the phase waits for

	quiet     time.Duration // since the last sign of life
	abandoned bool          // the output
	remains   remains
	idle      idleRanks
}

// pressure is how much the user wants the job to end. It only rises.
type pressure int

const (
	patient pressure = iota
	// expired has had its timeout after the ranks' end. It still waits for its reader.
	expired
	// interrupted has had a signal, or a timeout that ranks were told of.
	interrupted
	// impatient will not even wait for a reader that reads.
	impatient
)

// How long an ending waits, where nothing happens any more.
const (
	// After a signal or a timeout, we end even if a host or a file is stuck.
	stuckLimit = 3 * time.Second
	// After a failure, an agent may need this long for processes that die slowly.
	killLimit = 15 * time.Second
	// Once output has been dropped, stderr may be stuck too.
	lastWordsTime = 100 * time.Millisecond
)

func (j *Job) interrupted() bool { return j.ending.pressure >= interrupted }
func (j *Job) killing() bool     { return j.ending.urgency >= wire.KillRunning }

// fail ends the job now, for a cause that a restart would not cure.
func (j *Job) fail(status int, cause string) {
	j.attempts.isFinal = true
	j.verdict.record(status, cause)
	j.finish(wire.KillRunning)
}

// finish tells the agents to, unless they have been told as urgently.
func (j *Job) finish(urgency wire.Urgency) {
	if j.interrupted() && urgency == wire.KillRunning { // the grace was all the time that there is
		urgency = wire.KillAll
	}
	if j.phase < finishing {
		j.phase = finishing
		j.watch()
	} else if urgency <= j.ending.urgency && urgency != wire.Hurry {
		return
	}
	j.ending.urgency = max(j.ending.urgency, urgency)
	j.tell(&wire.Finish{Urgency: urgency})
}

func (j *Job) advanceEnding() {
	e := &j.ending
	if j.phase == finishing && j.hosts.counts[working] == 0 && j.mayRestart() {
		if j.attempts.tasks == 0 {
			j.restart()
		}
		return
	}
	for j.phase >= finishing && j.phase < over && j.hosts.counts[working] == 0 && e.task == none {
		j.phase, e.quiet = j.phase+1, 0
		switch j.phase {
		case releasing:
			if j.Pool != "" {
				j.emit(Charge{j.attempts.earlierCPU + j.statistics.final.CPUSeconds()})
			}
			e.task = Releasing
			j.emit(Releasing)
		case flushing:
			if !e.abandoned {
				e.task = Flushing
				j.emit(Flushing)
			}
		case closing:
			e.task = Closing
			j.emit(Close{j.finalUsage()})
		case reporting:
			j.report()
		default:
			j.emit(Exit{j.verdict.status})
		}
	}
}

func (j *Job) report() {
	if j.ShowStatuses {
		j.listStatuses()
	}
	j.sumUpRemains()
	j.reportWorldsOfOne()
	j.announce()
	j.showBacktraces()
	j.ending.task = Flushing
	if j.ending.abandoned {
		j.sayAbandoned()
	} else {
		j.emit(Flushing)
	}
}

func (j *Job) sayAbandoned() {
	j.say("some output was dropped, as nothing was reading it")
	j.after(lastWordsTime, exitTimer, 0)
}

func (j *Job) endingTaskFinished(e Finished) {
	switch {
	case e.Err == nil:
	case e.Task == Preparing && j.attempts.number > 0:
		j.fail(wire.StatusLaunchFailure, e.Err.Error())
	case e.Task == Preparing:
		j.fail(wire.StatusUsage, e.Err.Error())
	case e.Task == Releasing || !j.verdict.record(wire.StatusFailure, e.Err.Error()):
		j.say(e.Err.Error())
	}
	if e.Task == j.ending.task && (!j.ending.abandoned || j.phase != reporting) {
		j.ending.task = none
	}
}

func (j *Job) watch() {
	j.emit(Watch{CheckReader: j.interrupted() && !j.ending.abandoned, Patient: j.ending.pressure < impatient, Attempt: j.attempts.number})
}

// watched keeps an ending from hanging. A job that went well waits for its reader, its
// hosts and its files for as long as they take.
func (j *Job) watched(w Watched) {
	if w.Attempt != j.attempts.number {
		return
	}
	e := &j.ending
	defer j.watch()
	if w.ReaderIsStuck && !e.abandoned {
		e.abandoned = true
		j.emit(Abandon{j.hosts.in(working)})
		switch j.phase {
		case reporting:
			j.sayAbandoned()
		case flushing:
			e.task = none
		}
	}
	e.quiet += WatchTick
	if w.OutputWaits && !e.abandoned {
		e.quiet = 0
	}
	switch stuck := e.quiet >= stuckLimit; {
	case j.phase == finishing && (stuck && j.interrupted() || j.killing() && e.quiet >= killLimit):
		for _, id := range j.hosts.in(working) {
			h := j.hosts.byID[id]
			j.verdict.addLost(h.Host, "no word that the ranks have ended; they will once the host responds")
			h.isMute = true
			j.hosts.move(h, lost)
			j.stopWaitingFor(h)
		}
	case j.phase == releasing && (stuck && e.pressure > patient || e.quiet >= killLimit):
		e.task = none
	case j.phase == closing && stuck && e.pressure > patient:
		j.verdict.record(wire.StatusTimeout, j.timeoutCause())
		j.say("a file of output or the usage report could not be finished")
		e.task = none
	}
}

// streamFailed is silent about a closed pipe, as other commands are.
func (j *Job) streamFailed(e StreamFailed) {
	switch {
	case errors.Is(e.Err, syscall.EPIPE):
		j.attempts.isFinal = true
		j.verdict.record(wire.StatusSignal+int(syscall.SIGPIPE), "")
		j.finish(wire.KillAll)
	case j.interrupted() && errors.Is(e.Err, syscall.EIO): // the terminal has hung up, and ranks still have their grace
	default:
		j.fail(wire.StatusFailure, fmt.Sprintf("cannot %s: %v", e.Action, e.Err))
	}
}
