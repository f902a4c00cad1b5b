// Package guard sees to it that a job leaves nothing on a host: no process, no
// directory and no shared memory, even if its agent is killed.
//
// A guard is a shell in a process group of its own that waits for the end of a
// pipe from the agent, and then runs this program to sweep. A second Go process
// from the start would cost a small launch half its time again. The guard keeps
// the agent's stdout open, so whoever reads that sees its end only after the sweep.
package guard

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"gompiexec/launcher/process"
)

// SweepOption makes this program call Sweep, with the mark that follows.
const SweepOption = "--internal-sweep"

// The program is held open as descriptor 3, so it may be replaced meanwhile.
const guardScript = `trap "" HUP INT TERM TTOU; read _; exec /proc/self/fd/3 ` + SweepOption + ` "$1"`

// patience is how long we wait for the kernel to end a killed process.
const patience = 10 * time.Second

// Guard guards one job.
type Guard struct {
	Mark process.Mark // for the job's processes
	Dir  string       // private, and removed with the job

	pid     int
	started time.Time
	pipe    int
	ended   chan struct{}
	err     error // of its start

	mu sync.Mutex // for the files that list leftovers
}

// jobDirs returns where the job's directory may be, best first. Memory is
// faster than any disk, and TMPDIR is too often unusable or too long.
func jobDirs(mark process.Mark) []string {
	var dirs []string
	for _, parent := range []string{SharedMemory, "/tmp", "/var/tmp", os.Getenv("TMPDIR")} {
		if filepath.IsAbs(parent) {
			dirs = append(dirs, filepath.Join(parent, "gompiexec-"+strconv.FormatUint(uint64(mark), 36)))
		}
	}
	return dirs
}

// prepared gives the Guard that Prepare started, once.
var prepared = make(chan func() *Guard, 1)

// Prepare starts the shell for the next New in the background. If no New comes,
// Discard must.
func Prepare() {
	started := make(chan *Guard, 1)
	go func() { started <- start() }()
	prepared <- func() *Guard { return <-started }
}

// Discard ends a prepared shell that was not needed.
func Discard() {
	if g := takePrepared(); g != nil && g.err == nil {
		g.Dismiss()
	}
}

func takePrepared() *Guard {
	select {
	case wait := <-prepared:
		return wait()
	default:
		return nil
	}
}

// New returns a Guard that is on duty, with its directory.
func New() (*Guard, error) {
	g := takePrepared()
	if g == nil {
		g = start()
	}
	if g.err != nil {
		return nil, fmt.Errorf("cannot start /bin/sh, which cleans up after a killed job: %w", g.err)
	}
	// Making a directory follows no link, and fails if the name is taken.
	var failures []error
	for _, g.Dir = range jobDirs(g.Mark) {
		err := os.Mkdir(g.Dir, 0o700)
		if err == nil {
			return g, unix.Chmod(g.Dir, 0o700) // whatever the umask
		}
		failures = append(failures, err)
	}
	g.Dismiss()
	return nil, fmt.Errorf("cannot make a directory for the job: %w", errors.Join(failures...))
}

func start() *Guard {
	g := &Guard{Mark: process.NewMark(), started: time.Now(), ended: make(chan struct{})}
	g.err = g.startShell()
	return g
}

func (g *Guard) startShell() error {
	self, err := unix.Open("/proc/self/exe", unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(self)
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return err
	}
	defer unix.Close(ends[0])
	g.pipe = ends[1]
	g.pid, err = process.Start(&process.Spec{
		Path: "/bin/sh", Args: []string{"sh", "-c", guardScript, "guard", strconv.FormatUint(uint64(g.Mark), 10)},
		Env: []string{"TMPDIR=" + os.Getenv("TMPDIR")}, Dir: "/",
		Files: []uintptr{uintptr(ends[0]), 1, 2, uintptr(self)},
		Sys:   syscall.SysProcAttr{Setpgid: true},
		Changed: func(status syscall.WaitStatus, _ *syscall.Rusage) {
			if !status.Stopped() {
				close(g.ended)
			}
		},
	})
	return err
}

// KillAll kills whatever the ranks have left running.
func (g *Guard) KillAll() {
	if !g.Mark.SurelyGone(g.pid, time.Since(g.started)) {
		g.Mark.Sweep(patience)
	}
}

// Dismiss removes the job's files, and ends the guard.
func (g *Guard) Dismiss() {
	removeFiles(g.Dir)
	select {
	case <-g.ended:
	default:
		_ = unix.Kill(g.pid, unix.SIGKILL)
		<-g.ended
	}
	unix.Close(g.pipe)
}

// Sweep removes all that the job with a mark has left on this host.
func Sweep(markText string) error {
	mark, err := strconv.ParseUint(markText, 10, 64)
	if err != nil || !process.Mark(mark).Valid() {
		return fmt.Errorf("%q is not the mark of a job", markText)
	}
	process.Mark(mark).Sweep(patience)
	for _, dir := range jobDirs(process.Mark(mark)) {
		removeFiles(dir)
	}
	return nil
}
