package launcher

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"gompiexec/launcher/cmdline"
	"gompiexec/launcher/wire"
)

// watch redraws the ranks each second, until the jobs end, q or Ctrl-C.
func watch(s *cmdline.StatRequest) error {
	const home, eraseLine, eraseBelow = "\x1b[H", "\x1b[K", "\x1b[J"
	// These switch to a screen of our own, with no cursor and no wrapping.
	const enter, leave = "\x1b[?1049h\x1b[?25l\x1b[?7l", "\x1b[?7h\x1b[?25h\x1b[?1049l"
	if !term.IsTerminal(unix.Stdout) {
		return errors.New("--watch needs a terminal\nhint: --ranks prints the same once")
	}
	s.AllSteps = true
	jobs, problems := gather(s, wire.Query{Detail: true})
	if len(jobs) == 0 {
		return statusError{cmp.Or(errors.Join(problems...), errors.New("you have no running jobs on this host")), wire.StatusFailure}
	}
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, unix.SIGINT, unix.SIGTERM, unix.SIGHUP, unix.SIGQUIT, unix.SIGWINCH)
	quit, restore := awaitQ()
	defer restore()
	fmt.Print(enter)
	defer fmt.Print(leave)
	for ; len(jobs) > 0; jobs, problems = gather(s, wire.Query{Detail: true}) {
		_, height, _ := term.GetSize(unix.Stdout)
		var screen strings.Builder
		for _, job := range jobs {
			fmt.Fprintf(&screen, "job %s: %q, %v, CPU efficiency %.0f%%, imbalance %.0f%%\n", job.ID, job.Program,
				time.Duration(job.Seconds)*time.Second, 100*job.Efficiency(), 100*job.Imbalance())
			screen.WriteString(job.RankTable(true, max(1, (cmp.Or(height, 24)-1-len(problems))/len(jobs)-2)))
		}
		for _, problem := range problems {
			fmt.Fprintln(&screen, problem)
		}
		fmt.Print(home + strings.ReplaceAll(screen.String(), "\n", eraseLine+"\n") + eraseBelow)
		select {
		case signal := <-signals:
			if signal != unix.SIGWINCH {
				return nil
			}
		case <-quit:
			return nil
		case <-time.After(time.Second):
		}
	}
	return nil
}

// awaitQ has the terminal pass on each key at once, and show none.
func awaitQ() (pressed <-chan struct{}, restore func()) {
	before, err := unix.IoctlGetTermios(unix.Stdin, unix.TCGETS)
	if err != nil {
		return nil, func() {}
	}
	modes, quit := *before, make(chan struct{})
	modes.Lflag &^= unix.ICANON | unix.ECHO
	_ = unix.IoctlSetTermios(unix.Stdin, unix.TCSETS, &modes)
	go func() {
		if _, err := bufio.NewReader(os.Stdin).ReadString('q'); err == nil {
			close(quit)
		}
	}()
	return quit, func() { _ = unix.IoctlSetTermios(unix.Stdin, unix.TCSETS, before) }
}
