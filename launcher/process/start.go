// Package process starts and reaps every child of this process, and finds a
// job's descendants wherever they have gone.
//
// An agent adopts orphans, so it has to reap with wait4(-1). That cannot be
// mixed with os/exec, so nothing else may start children.
package process

import (
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"
)

// Spec describes a process to start.
type Spec struct {
	Path  string
	Args  []string
	Env   []string
	Dir   string
	Files []uintptr
	Sys   syscall.SysProcAttr
	// Changed is called when the process ends, or is stopped. It must not block.
	Changed func(syscall.WaitStatus, *syscall.Rusage)
}

// Self is this program, even if its file has been replaced.
const Self = "/proc/self/exe"

// Closed stands in Spec.Files for a descriptor that the child does not get.
const Closed = ^uintptr(0)

var children struct {
	// starting is held for reading from a fork until its child is in the table.
	starting sync.RWMutex
	mu       sync.Mutex
	table    map[int]func(syscall.WaitStatus, *syscall.Rusage)
	added    chan struct{}
	divert   atomic.Pointer[func(int, syscall.WaitStatus)]
}

// Start starts a process that belongs to no job, and returns once it has
// called exec.
func Start(spec *Spec) (pid int, err error) {
	err = Mark(0).Apply(func(start StartFunc) error {
		pid, err = start(spec)
		return err
	})
	return pid, err
}

// StartFunc starts a process, and returns once it has called exec. It may be
// called from many goroutines at once.
type StartFunc func(*Spec) (pid int, err error)

func start(spec *Spec) (int, error) {
	children.starting.RLock()
	defer children.starting.RUnlock()
	pid, err := syscall.ForkExec(spec.Path, spec.Args,
		&syscall.ProcAttr{Dir: spec.Dir, Env: spec.Env, Files: spec.Files, Sys: &spec.Sys})
	if err != nil {
		return 0, err
	}
	children.mu.Lock()
	defer children.mu.Unlock()
	if children.table == nil {
		children.table, children.added = map[int]func(syscall.WaitStatus, *syscall.Rusage){}, make(chan struct{}, 1)
		go reap()
	}
	children.table[pid] = spec.Changed
	select {
	case children.added <- struct{}{}:
	default:
	}
	return pid, nil
}

// reap runs for the life of the process.
func reap() {
	for {
		var status syscall.WaitStatus
		var usage syscall.Rusage
		pid, err := syscall.Wait4(-1, &status, syscall.WUNTRACED|syscall.WALL, &usage)
		if errors.Is(err, syscall.ECHILD) {
			<-children.added
		}
		switch divert := children.divert.Load(); {
		case err != nil:
		case divert != nil && status.Stopped():
			(*divert)(pid, status)
		default:
			report(pid, status, &usage)
		}
	}
}

func report(pid int, status syscall.WaitStatus, usage *syscall.Rusage) {
	changed := lookUp(pid, !status.Stopped())
	if changed == nil { // an orphan, or a child that is not yet in the table
		children.starting.Lock()
		changed = lookUp(pid, !status.Stopped())
		children.starting.Unlock()
	}
	if changed != nil {
		changed(status, usage)
	}
}

// DivertStops is for a tracer, whose threads' stops come to the same wait as those of children.
// The function must not block, and gives the latter to PassOnStop.
func DivertStops(to func(tid int, status syscall.WaitStatus)) { children.divert.Store(&to) }

// PassOnStop tells of a child's stop.
func PassOnStop(pid int, status syscall.WaitStatus) { report(pid, status, nil) }

func lookUp(pid int, remove bool) func(syscall.WaitStatus, *syscall.Rusage) {
	children.mu.Lock()
	defer children.mu.Unlock()
	changed := children.table[pid]
	if remove {
		delete(children.table, pid)
	}
	return changed
}

// AdoptOrphans makes this process reap its ranks' orphans, which the first
// process of a container often does not.
func AdoptOrphans() { _ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) }

// Pipe makes a pipe between us and a child, which reads it or writes it. Our
// end is pollable; the child's is a bare descriptor that blocks.
func Pipe(childReads bool) (ours *os.File, theirs int, err error) {
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return nil, -1, err
	}
	if childReads {
		return Pollable(ends[1]), ends[0], nil
	}
	return Pollable(ends[0]), ends[1], nil
}

// SocketPair is like Pipe, for both directions.
func SocketPair() (ours *os.File, theirs int, err error) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, -1, err
	}
	return Pollable(ends[0]), ends[1], nil
}

// Pollable returns a file whose reads and writes hold no thread while they wait.
func Pollable(fd int) *os.File {
	_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETFL, unix.O_NONBLOCK)
	return os.NewFile(uintptr(fd), "pipe")
}
