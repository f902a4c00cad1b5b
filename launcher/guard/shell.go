package guard

import (
	_ "embed"
	"fmt"
	"os"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"gompiexec/launcher/process"
)

// The last line from the pipe is the mark. A signal interrupts the read, and its name goes to
// descriptor 4.
const guardScript = `caught="HUP INT QUIT TERM USR1 USR2 ALRM XCPU"; trap "" TTOU PIPE; for s in $caught; do trap "woken=1; echo $s >&4" $s; done
while woken=; read line && mark=$line || [ "$woken" ]; do :; done; trap "" $caught; [ "$mark" ] && eval "$SWEEP"`

// sweepScript travels in a variable, to keep it out of ps.
//
//go:embed sweep.sh
var sweepScript string

// shell is the process that guards one job at a time.
type shell struct {
	pid     int
	pipe    int
	signals int    // a pipe from it, which does not block
	unread  string // from that
	ended   chan struct{}
	err     error // of its start
}

// spare gives shells that guard no job, each once it has started. A sweep needs one for each of its jobs on a host.
var spare = make(chan func() *shell, 64)

// Prepare starts the shell for the next New in the background. If no New comes,
// Discard must.
func Prepare() {
	started := make(chan *shell, 1)
	go func() { started <- startShell() }()
	spare <- func() *shell { return <-started }
}

// Discard ends the shells that are not needed.
func Discard() {
	for s := takeSpare(); s != nil; s = takeSpare() {
		s.end()
	}
}

func takeSpare() *shell {
	select {
	case wait := <-spare:
		return wait()
	default:
		return nil
	}
}

func keepShell(s *shell) bool {
	select {
	case spare <- func() *shell { return s }:
		return true
	default:
		return false
	}
}

func takeShell() *shell {
	if s := takeSpare(); s != nil && s.runs() {
		return s
	} else if s != nil {
		s.end()
	}
	return startShell()
}

func startShell() *shell {
	s := &shell{pipe: -1, signals: -1, ended: make(chan struct{})}
	s.err = s.start()
	return s
}

func (s *shell) start() error {
	self, err := unix.Open(process.Self, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(self)
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return err
	}
	defer unix.Close(ends[0])
	s.pipe = ends[1]
	var back [2]int
	if err := unix.Pipe2(back[:], unix.O_CLOEXEC|unix.O_NONBLOCK); err != nil {
		return err
	}
	defer unix.Close(back[1])
	s.signals = back[0]
	s.pid, err = process.Start(&process.Spec{
		Path: "/bin/sh", Args: []string{"sh", "-c", guardScript, "guard", SweepOption},
		Env: []string{"TMPDIR=" + os.Getenv("TMPDIR"), "SWEEP=" + sweepScript}, Dir: "/",
		Files: []uintptr{uintptr(ends[0]), 1, 2, uintptr(self), uintptr(back[1])},
		Sys:   syscall.SysProcAttr{Setpgid: true},
		Changed: func(status syscall.WaitStatus, _ *syscall.Rusage) {
			if !status.Stopped() {
				close(s.ended)
			}
		},
	})
	return err
}

func (s *shell) runs() bool {
	select {
	case <-s.ended:
		return false
	default:
		return s.err == nil
	}
}

// watch has the shell sweep a job if we die. If that fails, it ends the shell.
func (s *shell) watch(mark process.Mark) error {
	err := s.err
	if err == nil {
		s.got(0)
		s.unread = "" // those were not for this job
		_, err = unix.Write(s.pipe, fmt.Appendln(nil, uint64(mark)))
	}
	if err != nil {
		s.end()
	}
	return err
}

func (s *shell) end() {
	if s.runs() {
		_ = unix.Kill(s.pid, unix.SIGKILL)
		<-s.ended
	}
	unix.Close(s.pipe)
	unix.Close(s.signals)
}

// got takes one report of a signal, if there is one.
func (s *shell) got(signal unix.Signal) (got bool) {
	var buffer [512]byte
	n, _ := unix.Read(s.signals, buffer[:])
	before, after, got := strings.Cut(s.unread+string(buffer[:max(n, 0)]), strings.TrimPrefix(unix.SignalName(signal), "SIG")+"\n")
	s.unread = before + after
	return got
}
