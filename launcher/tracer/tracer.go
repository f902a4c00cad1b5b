// Package tracer is the one user of ptrace. It stops threads for a moment to take snapshots
// (capture.go), and follows the processes of a job with --backtrace to their ends (follow.go).
// It runs in the agent because Yama lets only an ancestor trace a process. If the agent dies,
// the kernel lets every thread go on.
package tracer

import (
	"runtime"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"gompiexec/launcher/process"
	"gompiexec/stacks"
)

// tracer belongs to one thread, as the kernel wants.
type tracer struct {
	work     chan func()
	requests map[int]*request         // by thread
	held     map[int]*stacks.Snapshot // threads at their End
	watchers map[*func(End)]bool
}

var theTracer = sync.OnceValue(func() *tracer {
	t := &tracer{work: make(chan func()), requests: map[int]*request{}, held: map[int]*stacks.Snapshot{}, watchers: map[*func(End)]bool{}}
	go func() {
		runtime.LockOSThread() // for good: the end of a thread would kill the ranks that it has started
		for work := range t.work {
			work()
		}
	}()
	process.DivertStops(func(tid int, status syscall.WaitStatus) {
		go func() { t.work <- func() { t.stopped(tid, status) } }()
	})
	return t
})

func (t *tracer) stopped(tid int, status syscall.WaitStatus) {
	var registers unix.PtraceRegs
	if unix.PtraceGetRegs(tid, &registers) != nil { // it is not ours
		process.PassOnStop(tid, status)
		return
	}
	event, signal := int(status>>16), status.StopSignal()
	r := t.requests[tid]
	delete(t.requests, tid)
	if r == nil {
		r = &request{}
	}
	if restartCall(&registers, r.before) {
		_ = unix.PtraceSetRegs(tid, &registers)
	}
	r.answer(tid, &registers)
	if event != 0 { // else the signal is on its way to the thread
		signal = 0
	}
	switch {
	case r.seized:
		_ = ptrace(unix.PTRACE_DETACH, tid, int(signal))
	case event == unix.PTRACE_EVENT_STOP && status.StopSignal() != unix.SIGTRAP: // by job control
		_ = ptrace(unix.PTRACE_LISTEN, tid, 0)
		process.PassOnStop(tid, status&0xffff)
	case !t.holdIfEnding(tid, event, signal, &registers):
		_ = unix.PtraceCont(tid, int(signal))
	}
}

func ptrace(request, tid, data int) error {
	if _, _, errno := unix.Syscall6(unix.SYS_PTRACE, uintptr(request), uintptr(tid), 0, uintptr(data), 0, 0); errno != 0 {
		return errno
	}
	return nil
}
