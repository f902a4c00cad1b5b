package stacks

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Options says how to sample.
type Options struct {
	All     bool // every thread and frame
	Samples int  // with more than one, we learn which ranks move
	// Patience is how long debug information may take to read. Frames then go without their lines.
	Patience time.Duration
}

// SampleGap is the time between two samples.
const SampleGap = 100 * time.Millisecond

// Capture takes a snapshot of a thread.
type Capture func(pid, tid int) (*Snapshot, error)

// Sample returns the stacks of the rank and process that a member names.
func (f *Files) Sample(who Member, o Options, capture Capture) (report Report) {
	deadline := time.Now().Add(o.Patience)
	p, err := f.open(who.PID)
	if err != nil {
		report.Add(untraced(who.PID, err), who)
		return report
	}
	defer p.memory.Close()
	var traces []*trace
	var before map[int]uint32
	for sample := 0; sample < max(o.Samples, 1) && who.Motion != Moving; sample++ {
		if sample > 0 {
			time.Sleep(SampleGap)
		}
		if traces, err = p.traceThreads(who.PID, o.All, capture); err != nil {
			who.Motion = ""
			report.Add(untraced(who.PID, err), who)
			return report
		}
		now := progressOf(traces, before)
		if sample > 0 {
			who.Motion = map[bool]Motion{true: Still, false: Moving}[maps.Equal(now, before)]
		}
		before = now
	}
	if !o.All {
		traces = []*trace{chief(traces)}
	}
	f.use(func() {
		for _, t := range traces {
			stack := t.stack(o.All, deadline)
			if o.All {
				stack.Title = t.title(who.PID)
			}
			who.TID = t.tid
			report.Add(stack, who)
		}
	})
	return report
}

// traceThreads begins with the main thread. If that is in a call of MPI, it is the one that matters.
func (p *process) traceThreads(pid int, all bool, capture Capture) (traces []*trace, err error) {
	tids := []int{pid}
	entries, _ := os.ReadDir(p.dir + "task")
	for _, entry := range entries {
		if tid, _ := strconv.Atoi(entry.Name()); tid != pid {
			tids = append(tids, tid)
		}
	}
	for _, tid := range tids {
		snapshot, err := capture(pid, tid)
		if err != nil && tid == pid {
			return nil, err
		} else if err != nil {
			continue // it has ended
		}
		p.use(func() { traces = append(traces, p.trace(tid, snapshot)) })
		if !all && traces[0].mpiCall >= 0 {
			break
		}
	}
	return traces, nil
}

func chief(traces []*trace) *trace {
	return traces[max(0, slices.IndexFunc(traces, func(t *trace) bool { return t.mpiCall >= 0 }))]
}

// progressOf goes by thread, and passes over those that libraries keep for themselves.
func progressOf(traces []*trace, before map[int]uint32) map[int]uint32 {
	progress := map[int]uint32{}
	for i, t := range traces {
		if earlier, known := before[t.tid]; known && t.SameWait { // each stop writes the time that is left
			progress[t.tid] = earlier
		} else if i == 0 || traces[0].mpiCall < 0 && (t.mpiCall >= 0 || t.runsProgram()) {
			progress[t.tid] = t.progress()
		}
	}
	return progress
}

func (t *trace) title(pid int) string {
	if t.tid == pid {
		return "main thread"
	}
	name, _ := os.ReadFile(t.dir + "task/" + strconv.Itoa(t.tid) + "/comm")
	return "thread " + strings.TrimSpace(string(name))
}

// untraced stands for a stack, and says why there is none.
func untraced(pid int, err error) Stack {
	status, statusErr := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/status")
	scope, _ := os.ReadFile("/proc/sys/kernel/yama/ptrace_scope")
	cause := err.Error()
	switch {
	case statusErr != nil || strings.Contains(string(status), "\nState:\tZ"):
		cause = "it has ended"
	case !errors.Is(err, fs.ErrPermission):
	case !strings.Contains(string(status), "\nTracerPid:\t0\n"):
		cause = "a debugger or tracer has it"
	case len(scope) > 0 && scope[0] >= '2':
		cause = "kernel.yama.ptrace_scope is " + string(scope[:1])
	default:
		cause = "the kernel forbids it, as for a set-uid or undumpable program"
	}
	return Stack{Problem: "cannot be traced: " + cause}
}

// Last returns the stack of a thread that is being held as it ends, and whether that is in a call
// of MPI. A library's handler that has only passed a signal on is left out.
func (f *Files) Last(who Member, snapshot *Snapshot, o Options) (stack Stack, inMPI bool) {
	p, err := f.open(who.PID)
	if err != nil {
		return untraced(who.PID, err), false
	}
	defer p.memory.Close()
	f.use(func() {
		t := p.trace(who.TID, snapshot)
		if i := slices.IndexFunc(t.calls, func(c call) bool { return c.isSignal }); i >= 0 && !o.All && t.mpiCall < 0 &&
			!slices.ContainsFunc(t.calls[:i], func(c call) bool { return t.isProgram(c.file) }) {
			t.calls = t.calls[i+1:]
		}
		stack, inMPI = t.stack(o.All, time.Now().Add(o.Patience)), t.mpiCall >= 0
	})
	return stack, inMPI
}
