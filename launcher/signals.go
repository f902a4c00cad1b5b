package launcher

import (
	"os"
	"os/signal"
	"sync"

	"golang.org/x/sys/unix"

	"gompiexec/launcher/job"
	"gompiexec/launcher/process"
	"gompiexec/launcher/streams"
)

// subscribe takes over the signals in the background, since that needs a round
// trip to another thread for each. Call stopper before the first rank starts.
func subscribe(resizes bool) (signals <-chan os.Signal, stopper func() *process.Stopper) {
	c, done := make(chan os.Signal, 16), make(chan *process.Stopper, 1)
	go func() {
		stopper := process.NewStopper()
		wanted := []os.Signal{unix.SIGTERM, unix.SIGQUIT, unix.SIGUSR1, unix.SIGUSR2, unix.SIGTSTP, unix.SIGCONT}
		for _, s := range []os.Signal{unix.SIGINT, unix.SIGHUP} {
			if !signal.Ignored(s) { // as by nohup, or & in a script
				wanted = append(wanted, s)
			}
		}
		if resizes {
			wanted = append(wanted, unix.SIGWINCH)
		}
		signal.Notify(c, wanted...)
		done <- stopper
	}()
	return c, sync.OnceValue(func() *process.Stopper { return <-done })
}

// signalEvents leaves out a TSTP that a CONT has followed, and the CONT that ends a stop.
func (l *loop) signalEvents(s unix.Signal) []job.Event {
	if s == unix.SIGWINCH {
		return []job.Event{job.Resized(streams.TerminalSize())}
	}
	if s == unix.SIGTSTP && !l.stopper().Accept() || s == unix.SIGCONT && !l.stopper().Continued() {
		return nil
	}
	return []job.Event{job.Signalled{Signal: s}}
}
