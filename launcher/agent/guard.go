package agent

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"gompiexec/launcher/process"
)

// The guard cleans up if the agent is killed. It is a shell in a session of its
// own that waits for the end of a pipe from the agent, and then runs this
// program to sweep. A second Go process from the start would cost a small
// launch half its time again. The guard keeps the agent's stdout open, so whoever
// reads that sees its end only after the sweep.

// SweepOption, followed by a mark, makes this program call Sweep.
const SweepOption = "--internal-sweep"

// The program is held open as descriptor 3, so it may be replaced meanwhile.
const guardScript = `trap "" HUP INT TERM; read _; exec /proc/self/fd/3 ` + SweepOption + ` "$1"`

// leftoversFile, in the job's directory, lists other paths to remove. Each is
// a letter for its kind, the path and a NUL.
const leftoversFile = "leftovers"

type guard struct {
	mark  process.Mark
	dir   string
	pid   int
	pipe  int
	ended chan struct{}

	mu sync.Mutex // for the leftovers file
}

// jobDirs returns where the job's directory may be, best first. Memory is
// faster than any disk, and TMPDIR is too often unusable or too long.
func jobDirs(mark process.Mark) []string {
	var dirs []string
	for _, parent := range []string{"/dev/shm", "/tmp", "/var/tmp", os.Getenv("TMPDIR")} {
		if filepath.IsAbs(parent) {
			dirs = append(dirs, filepath.Join(parent, "gompiexec-"+strconv.FormatUint(uint64(mark), 36)))
		}
	}
	return dirs
}

func startGuard() (*guard, error) {
	g := &guard{mark: process.NewMark(), ended: make(chan struct{})}
	if err := g.start(); err != nil {
		return nil, fmt.Errorf("cannot start /bin/sh, which cleans up after a killed job: %w", err)
	}
	// Making a directory follows no link, and fails if the name is taken.
	var failures []error
	for _, g.dir = range jobDirs(g.mark) {
		err := os.Mkdir(g.dir, 0o700)
		if err == nil {
			return g, unix.Chmod(g.dir, 0o700) // whatever the umask
		}
		failures = append(failures, err)
	}
	g.dismiss()
	return nil, fmt.Errorf("cannot make a directory for the job: %w", errors.Join(failures...))
}

func (g *guard) start() error {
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
		Path: "/bin/sh", Args: []string{"sh", "-c", guardScript, "guard", strconv.FormatUint(uint64(g.mark), 10)},
		Env: []string{"TMPDIR=" + os.Getenv("TMPDIR")}, Dir: "/",
		Files: []uintptr{uintptr(ends[0]), 1, 2, uintptr(self)},
		Sys:   syscall.SysProcAttr{Setsid: true},
		Changed: func(status syscall.WaitStatus, _ *syscall.Rusage) {
			if !status.Stopped() {
				close(g.ended)
			}
		},
	})
	return err
}

// note adds a path to remove, however the job ends.
func (g *guard) note(path string, recursive bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	kind := "f"
	if recursive {
		kind = "r"
	}
	if file, err := os.OpenFile(filepath.Join(g.dir, leftoversFile), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600); err == nil {
		_, _ = file.WriteString(kind + path + "\x00")
		file.Close()
	}
}

// dismiss removes the job's files, and ends the guard.
func (g *guard) dismiss() {
	removeFiles(g.dir)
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

func removeFiles(dir string) {
	var stat unix.Stat_t
	if unix.Lstat(dir, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFDIR || int(stat.Uid) != os.Geteuid() {
		return // another user may have planted the name
	}
	list, _ := os.ReadFile(filepath.Join(dir, leftoversFile))
	for entry := range strings.SplitAfterSeq(string(list), "\x00") {
		// An entry that a kill cut short would name some other path.
		if entry, whole := strings.CutSuffix(entry, "\x00"); whole && strings.HasPrefix(entry, "r") {
			_ = os.RemoveAll(entry[1:])
		} else if whole && entry != "" {
			_ = os.Remove(entry[1:])
		}
	}
	_ = os.RemoveAll(dir)
}
