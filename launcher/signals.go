package launcher

import (
	"os"
	"os/signal"
	"runtime"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"gompiexec/launcher/wire"
)

// subscribe takes over the signals in the background, since that needs a round
// trip to another thread for each. Call wait before the first rank starts.
func subscribe() (signals <-chan os.Signal, wait func()) {
	c, done := make(chan os.Signal, 16), make(chan struct{})
	go func() {
		defer close(done)
		wanted := []os.Signal{unix.SIGTERM, unix.SIGQUIT, unix.SIGUSR1, unix.SIGUSR2, unix.SIGTSTP, unix.SIGCONT}
		for _, s := range []os.Signal{unix.SIGINT, unix.SIGHUP} {
			if !signal.Ignored(s) { // as by nohup, or & in a script
				wanted = append(wanted, s)
			}
		}
		signal.Notify(c, wanted...)
	}()
	return c, func() { <-done }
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
		j.stopSoon = j.after(time.Second, j.stopSelf)
		if j.unconfirmed = j.tell(&wire.Signal{Signal: s}); j.unconfirmed == 0 {
			j.stopSelf()
		}
	case unix.SIGCONT:
		j.stopSoon = nil
		j.tell(&wire.Signal{Signal: s})
	case unix.SIGINT:
		// timeout(1) and its like signal us and then our process group, which is not twice.
		if j.interrupted && time.Since(j.lastCtrlC) > 50*time.Millisecond {
			j.kill()
		}
		j.lastCtrlC = time.Now()
		j.interrupt(s, "got ")
	case unix.SIGQUIT:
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
	if j.live == 0 || s == unix.SIGQUIT {
		j.kill()
		return
	}
	j.tell(&wire.Signal{Signal: s})
	j.after(j.Grace, j.kill)
	if s == unix.SIGINT {
		j.after(causeDelay+100*time.Millisecond, func() {
			if !j.finishing {
				j.console.Say("ranks have " + j.Grace.String() + " to end; another Ctrl-C kills them now")
			}
		})
	}
}

func (j *job) suspended() {
	if j.unconfirmed--; j.unconfirmed == 0 {
		j.stopSelf()
	}
}

func (j *job) stopSelf() {
	if j.stopSoon != nil {
		j.stopSoon.Stop()
		j.stopSoon = nil
		stopProcess()
	}
}

// stopProcess returns once we have been continued.
func stopProcess() {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	_ = unix.Tgkill(os.Getpid(), unix.Gettid(), unix.SIGSTOP)
}
