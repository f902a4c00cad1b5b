package launcher

import (
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"gompiexec/launcher/process"
	"gompiexec/launcher/wire"
)

// subscribe takes over the signals in the background, since that needs a round
// trip to another thread for each. Call stopper before the first rank starts.
func subscribe() (signals <-chan os.Signal, stopper func() *process.Stopper) {
	c, done := make(chan os.Signal, 16), make(chan *process.Stopper, 1)
	go func() {
		stopper := process.NewStopper()
		wanted := []os.Signal{unix.SIGTERM, unix.SIGQUIT, unix.SIGUSR1, unix.SIGUSR2, unix.SIGTSTP, unix.SIGCONT}
		for _, s := range []os.Signal{unix.SIGINT, unix.SIGHUP} {
			if !signal.Ignored(s) { // as by nohup, or & in a script
				wanted = append(wanted, s)
			}
		}
		signal.Notify(c, wanted...)
		done <- stopper
	}()
	return c, sync.OnceValue(func() *process.Stopper { return <-done })
}

// suspension is the state of Ctrl-Z. Ranks stop first, and we follow.
type suspension struct {
	unconfirmed int // agents
	stopSoon    *time.Timer
	lastCtrlC   time.Time
}

func (j *job) signalled(s os.Signal) {
	switch s := s.(syscall.Signal); s {
	case unix.SIGUSR1, unix.SIGUSR2:
		j.tell(&wire.Signal{Signal: s})
	case unix.SIGTSTP:
		j.suspend()
	case unix.SIGCONT:
		j.continued()
	case unix.SIGINT:
		// timeout(1) and its like signal us and then our process group, which is not twice.
		if j.interrupted && time.Since(j.lastCtrlC) > 50*time.Millisecond {
			j.impatient = true
			j.kill()
		}
		j.lastCtrlC = time.Now()
		j.interrupt(s, "got ")
	case unix.SIGQUIT:
		j.impatient = true
		j.interrupt(s, "got ")
		j.kill()
	default:
		j.interrupt(s, "got ")
	}
}

// interrupt passes a signal on, and kills the ranks that outlast their grace.
func (j *job) interrupt(s syscall.Signal, who string) {
	if j.interrupted {
		return
	}
	j.interrupted = true
	j.record(wire.StatusSignal+int(s), who+signalName(s)+", so the job is ending")
	if len(j.worlds) == 0 || j.killed() || s == unix.SIGQUIT {
		j.kill()
		return
	}
	j.tell(&wire.Signal{Signal: s})
	j.after(j.Grace, j.kill)
	j.finishIfIdle()
	if s == unix.SIGINT {
		j.after(causeDelay+100*time.Millisecond, func() {
			if !j.killed() && j.unfinished > 0 {
				j.console.Say("ranks have " + j.Grace.String() + " to end; another Ctrl-C kills them now")
			}
		})
	}
}

func (j *job) suspend() {
	if j.stopSoon != nil || j.stopper().Cancelled() { // by a CONT that Go has delivered first
		return
	}
	j.stopSoon = j.after(time.Second, j.stopSelf)
	asked := j.tell(&wire.Signal{Signal: unix.SIGTSTP})
	if j.unconfirmed += asked; j.unconfirmed == 0 {
		j.stopSelf()
	}
}

func (j *job) suspended() {
	if j.unconfirmed = max(0, j.unconfirmed-1); j.unconfirmed == 0 {
		j.stopSelf()
	}
}

func (j *job) stopSelf() {
	if j.stopSoon == nil {
		return
	}
	j.stopSoon.Stop()
	j.stopSoon = nil
	resume := j.fleet.Dialer.Suspend()
	j.stopper().Stop()
	resume()
	j.tell(&wire.Signal{Signal: unix.SIGCONT})
}

// continued takes a CONT that came while we were running. Stop has dealt with any other.
func (j *job) continued() {
	if !j.stopper().Continued() {
		return
	}
	if j.stopSoon != nil {
		j.stopSoon.Stop()
		j.stopSoon = nil
	}
	j.tell(&wire.Signal{Signal: unix.SIGCONT})
}
