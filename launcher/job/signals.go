package job

import (
	"syscall"
	"time"

	"gompiexec/launcher/wire"
)

// suspension is the state of Ctrl-Z and Ctrl-C.
type suspension struct {
	// Ranks stop first, and we follow once these hosts have confirmed. It is nil otherwise.
	unconfirmed map[wire.HostID]bool
	count       int  // of suspensions, to tell their timers apart
	stopping    bool // the task is under way
	// ctrlCEchoes is set just after a Ctrl-C. timeout(1) and its like signal us and then
	// our process group, which is not twice.
	ctrlCEchoes bool
}

func (j *Job) signalled(s syscall.Signal) {
	switch s {
	case syscall.SIGUSR1, syscall.SIGUSR2:
		j.tell(&wire.Signal{Signal: s})
	case syscall.SIGTSTP:
		j.suspend()
	case syscall.SIGCONT:
		j.suspension.unconfirmed = nil
		j.tell(&wire.Signal{Signal: s})
	case syscall.SIGINT, syscall.SIGQUIT:
		urgent := s == syscall.SIGQUIT || j.interrupted() && !j.suspension.ctrlCEchoes
		j.suspension.ctrlCEchoes = true
		j.after(50*time.Millisecond, ctrlCTimer, 0)
		j.interrupt(s, "got ")
		if urgent {
			j.ending.pressure = impatient
			j.finish(wire.KillAll)
		}
	default:
		j.interrupt(s, "got ")
	}
}

// interrupt passes a signal on, and kills the ranks that outlast their grace.
func (j *Job) interrupt(s syscall.Signal, who string) {
	if j.interrupted() {
		return
	}
	consequence := ", so the job is ending"
	if j.phase == queued {
		consequence = ", and left the queue"
	}
	cause := who + wire.SignalName(s) + consequence
	if j.Output.SweepJob != "" && who == "got " { // the sweep sums up
		cause = ""
	}
	j.verdict.record(wire.StatusSignal+int(s), cause)
	j.passOn(s, j.Grace)
	if s == syscall.SIGINT {
		j.after(complaintDelay+100*time.Millisecond, ctrlCHintTimer, 0)
	}
}

func (j *Job) passOn(s syscall.Signal, grace time.Duration) {
	j.ending.pressure = interrupted
	if len(j.worlds) == 0 || j.killing() || s == syscall.SIGQUIT {
		j.finish(wire.KillAll)
		return
	}
	j.tell(&wire.Signal{Signal: s})
	j.after(grace, graceTimer, 0)
}

func (j *Job) afterCtrlC(timer timerKind) {
	if timer == ctrlCTimer {
		j.suspension.ctrlCEchoes = false
	} else if !j.killing() && j.phase <= finishing {
		j.say("ranks have " + j.Grace.String() + " to end; another Ctrl-C kills them now")
	}
}

func (j *Job) suspend() {
	s := &j.suspension
	if s.unconfirmed != nil || s.stopping {
		j.tell(&wire.Signal{Signal: syscall.SIGTSTP}) // a CONT may have come between
		return
	}
	s.unconfirmed, s.count = map[wire.HostID]bool{}, s.count+1
	for _, id := range j.hosts.in(working) {
		s.unconfirmed[id] = true
	}
	if j.tell(&wire.Signal{Signal: syscall.SIGTSTP}) == 0 {
		j.stopUnconfirmed(s.count)
	} else {
		j.after(time.Second, stopTimer, s.count)
	}
}

func (j *Job) confirmSuspension(h *host) {
	s := &j.suspension
	delete(s.unconfirmed, h.ID)
	if len(s.unconfirmed) == 0 {
		j.stopUnconfirmed(s.count)
	}
}

// stopUnconfirmed stops us, if that suspension is still waiting to.
func (j *Job) stopUnconfirmed(count int) {
	if s := &j.suspension; s.unconfirmed != nil && s.count == count {
		s.unconfirmed, s.stopping = nil, true
		j.emit(Stopping)
	}
}

func (j *Job) resumed() {
	j.suspension.stopping = false
	j.tell(&wire.Signal{Signal: syscall.SIGCONT})
}
