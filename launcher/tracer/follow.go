package tracer

import (
	"errors"
	"maps"
	"runtime"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"gompiexec/launcher/process"
	"gompiexec/stacks"
)

// End is a thread whose process is about to die of a signal, or to exit with a failure.
type End struct {
	TID      int
	Signal   unix.Signal // 0 for an exit
	Snapshot *stacks.Snapshot
}

// HoldLimit is how long an End waits for its watchers.
const HoldLimit = 3 * time.Second

// Watch has a function called for each End, until stop is.
func Watch(watcher func(End)) (stop func()) {
	t := theTracer()
	t.work <- func() { t.watchers[&watcher] = true }
	return func() { t.work <- func() { delete(t.watchers, &watcher) } }
}

// Following returns a start that follows the process and all its descendants. Only the thread that
// forks can catch a process before its first instruction, so that thread hands it over stopped.
func Following(start process.StartFunc) process.StartFunc {
	t := theTracer()
	return func(spec *process.Spec) (int, error) {
		if spec.Sys.Setctty { // it may well be a debugger
			return start(spec)
		}
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		var handedOver atomic.Bool
		traced, stops := *spec, make(chan struct{}, 8)
		traced.Sys.Ptrace = true
		traced.Changed = func(status syscall.WaitStatus, account *syscall.Rusage) {
			switch {
			case !status.Stopped():
				stops <- struct{}{} // for both waits
				stops <- struct{}{}
			case !handedOver.Load():
				stops <- struct{}{}
				return
			}
			spec.Changed(status, account)
		}
		pid, err := start(&traced)
		if errors.Is(err, unix.EPERM) {
			return 0, errors.New("this host forbids the ptrace that --backtrace needs")
		} else if err != nil {
			return 0, err
		}
		<-stops
		_ = ptrace(unix.PTRACE_DETACH, pid, int(unix.SIGSTOP))
		<-stops
		handedOver.Store(true)
		t.work <- func() {
			_ = ptrace(unix.PTRACE_SEIZE, pid, unix.PTRACE_O_TRACEFORK|unix.PTRACE_O_TRACEVFORK|unix.PTRACE_O_TRACECLONE|unix.PTRACE_O_TRACEEXIT)
			_ = unix.Kill(pid, unix.SIGCONT)
		}
		return pid, nil
	}
}

// holdIfEnding reports whether it has taken the stopped thread, which it will then let go.
func (t *tracer) holdIfEnding(tid, event int, signal unix.Signal, registers *unix.PtraceRegs) bool {
	if !isFatal(tid, signal) && (event != unix.PTRACE_EVENT_EXIT || !fails(tid)) {
		return false
	}
	end, watchers := End{tid, signal, snapshot(tid, numbered(registers))}, slices.Collect(maps.Keys(t.watchers))
	t.held[tid] = end.Snapshot
	watched := make(chan struct{})
	go func() {
		defer close(watched)
		for _, watcher := range watchers {
			(*watcher)(end)
		}
	}()
	go func() {
		select {
		case <-watched:
		case <-time.After(HoldLimit):
		}
		t.work <- func() {
			delete(t.held, tid)
			_ = unix.PtraceCont(tid, int(signal))
		}
	}()
	return true
}

func isFatal(tid int, signal unix.Signal) bool {
	switch signal {
	case 0, unix.SIGCHLD, unix.SIGCONT, unix.SIGURG, unix.SIGWINCH, unix.SIGSTOP, unix.SIGTSTP, unix.SIGTTIN, unix.SIGTTOU:
		return false
	}
	return !process.Does(tid, process.Catches, signal) && !process.Does(tid, process.Ignores, signal)
}

func fails(tid int) bool {
	status, _ := unix.PtraceGetEventMsg(tid)
	return syscall.WaitStatus(status).ExitStatus() > 0
}
