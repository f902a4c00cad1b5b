package process

import (
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// Limits is the soft resource limits and the umask that a child inherits, but
// for the limit on open files, which Go lets only a process's starter choose.
type Limits struct {
	Soft  map[int]uint64
	Umask int
}

// OwnLimits returns this process's.
func OwnLimits() Limits {
	l := Limits{Soft: map[int]uint64{}}
	for _, resource := range []int{unix.RLIMIT_AS, unix.RLIMIT_CORE, unix.RLIMIT_CPU, unix.RLIMIT_DATA, unix.RLIMIT_FSIZE,
		unix.RLIMIT_MEMLOCK, unix.RLIMIT_NPROC, unix.RLIMIT_RSS, unix.RLIMIT_STACK} {
		var limit unix.Rlimit
		if unix.Getrlimit(resource, &limit) == nil {
			l.Soft[resource] = limit.Cur
		}
	}
	marking.Lock() // no child may start while the umask is being read
	defer marking.Unlock()
	l.Umask = unix.Umask(0o077)
	unix.Umask(l.Umask)
	return l
}

// Apply makes the limits this process's, as far as its hard limits allow, until
// restore is called. It is for use inside Mark.Apply.
func (l Limits) Apply() (restore func()) {
	before := Limits{Soft: map[int]uint64{}, Umask: unix.Umask(l.Umask)}
	for resource, soft := range l.Soft {
		var limit unix.Rlimit
		if unix.Getrlimit(resource, &limit) == nil && limit.Cur != soft {
			before.Soft[resource], limit.Cur = limit.Cur, min(soft, limit.Max)
			_ = unix.Setrlimit(resource, &limit)
		}
	}
	return func() { before.Apply() }
}

// OpenFileLimit returns the soft limit on open files that we were started with.
// Go raises its own at start-up, and shows the original only to children.
var OpenFileLimit = sync.OnceValue(func() uint64 {
	var limit unix.Rlimit
	ended := make(chan struct{})
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &limit)
	if limit.Cur != limit.Max-1 { // what Go raises it to
		return limit.Cur
	}
	ours, theirs, err := Pipe(true)
	if err != nil {
		return limit.Cur
	}
	defer unix.Close(theirs)
	defer ours.Close()
	pid, err := Start(&Spec{Path: "/bin/sh", Args: []string{"sh"}, Files: []uintptr{uintptr(theirs)},
		Changed: func(syscall.WaitStatus, *syscall.Rusage) { close(ended) }})
	if err == nil {
		_ = unix.Prlimit(pid, unix.RLIMIT_NOFILE, nil, &limit)
		_ = unix.Kill(pid, unix.SIGKILL)
		<-ended
	}
	return limit.Cur
})
