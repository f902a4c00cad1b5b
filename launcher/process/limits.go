package process

import (
	"runtime"
	"slices"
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

// OwnLimits returns those of this process's that should hold on other hosts too.
func OwnLimits() Limits {
	l := Limits{Soft: map[int]uint64{}}
	// A site caps these on its login hosts, with hard limits that are not meant for others.
	capped := []int{unix.RLIMIT_AS, unix.RLIMIT_CPU, unix.RLIMIT_DATA, unix.RLIMIT_NPROC, unix.RLIMIT_RSS}
	for _, resource := range append(capped, unix.RLIMIT_CORE, unix.RLIMIT_FSIZE, unix.RLIMIT_STACK) {
		var limit unix.Rlimit
		err := unix.Getrlimit(resource, &limit)
		isCap := limit.Cur == limit.Max && limit.Max != unix.RLIM_INFINITY && slices.Contains(capped, resource)
		if err == nil && !isCap {
			l.Soft[resource] = limit.Cur
		}
	}
	marking.Lock() // no child may start while the umask is being read
	defer marking.Unlock()
	l.Umask = unix.Umask(0o077)
	unix.Umask(l.Umask)
	return l
}

// Impose returns a StartFunc whose processes get the limits, as far as our hard
// limits allow. It is for use inside Mark.Apply, until restore is called.
//
// Go cannot set a limit between fork and exec. So we take on those that are higher
// than ours for that time. A lower one could kill us, and every job that we serve;
// a short-lived copy of this program sets those.
func (l Limits) Impose(start StartFunc) (limited StartFunc, restore func()) {
	umask := unix.Umask(l.Umask)
	before, lower := map[int]unix.Rlimit{}, map[int]uint64{}
	for resource, soft := range l.Soft {
		var own unix.Rlimit
		switch err := unix.Getrlimit(resource, &own); {
		case err == nil && soft < own.Cur:
			lower[resource] = soft
		case err == nil && soft > own.Cur:
			before[resource] = own
			_ = unix.Setrlimit(resource, &unix.Rlimit{Cur: min(soft, own.Max), Max: own.Max})
		}
	}
	limited = start
	if len(lower) > 0 {
		limited = func(spec *Spec) (int, error) { return startLowered(start, spec, lower) }
	}
	return limited, func() {
		unix.Umask(umask)
		for resource, own := range before {
			_ = unix.Setrlimit(resource, &own)
		}
	}
}

// LiftLimits raises our soft limits to the hard ones. It is for a process that one
// job has started, and that goes on to serve others.
func LiftLimits() {
	for _, resource := range []int{unix.RLIMIT_AS, unix.RLIMIT_CPU, unix.RLIMIT_DATA, unix.RLIMIT_FSIZE, unix.RLIMIT_NPROC} {
		lift(resource)
	}
}

// RaiseLockedMemory lets us and our children lock all that the host allows, as RDMA needs.
func RaiseLockedMemory() { lift(unix.RLIMIT_MEMLOCK) }

func lift(resource int) {
	var limit unix.Rlimit
	if unix.Getrlimit(resource, &limit) == nil && limit.Cur != limit.Max {
		_ = unix.Setrlimit(resource, &unix.Rlimit{Cur: limit.Max, Max: limit.Max})
	}
}

// ReserveThreads starts now the threads that we may need later, if the limit on processes
// is low enough for ranks to reach. Go dies when it cannot start one, and keeps idle ones.
var ReserveThreads = sync.OnceFunc(func() {
	const lowLimit, maxRunning, maxBlocked = 8192, 4, 4
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NPROC, &limit) != nil || limit.Cur > lowLimit {
		return
	}
	running := min(runtime.GOMAXPROCS(0), maxRunning)
	runtime.GOMAXPROCS(running)
	var locked, unlocked sync.WaitGroup
	locked.Add(running + maxBlocked)
	for range running + maxBlocked {
		unlocked.Go(func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			locked.Done()
			locked.Wait()
		})
	}
	unlocked.Wait()
})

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
