package tracer

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"gompiexec/stacks"
)

// request is those who wait for a thread to stop.
type request struct {
	seized  bool // just for this; else it is being followed
	before  systemCall
	replies []chan<- reply
}

type reply struct {
	snapshot *stacks.Snapshot
	err      error
}

// stopLimit is for a thread that cannot stop. It is let go whenever it does.
const stopLimit = 1500 * time.Millisecond

// Capture takes a snapshot of a descendant's thread.
func Capture(pid, tid int) (*stacks.Snapshot, error) {
	call := readSystemCall(pid, tid)
	if call.blocked && call.mustNotBeStopped() {
		var r stacks.Registers
		r.Set(stacks.SP, call.sp)
		r.Set(stacks.PC, call.pc)
		return snapshot(tid, r), nil
	}
	t, replies := theTracer(), make(chan reply, 1)
	t.work <- func() { t.interrupt(tid, call, replies) }
	select {
	case r := <-replies:
		return r.snapshot, r.err
	case <-time.After(stopLimit):
		return nil, errors.New("it did not stop")
	}
}

func (t *tracer) interrupt(tid int, before systemCall, replies chan<- reply) {
	if held := t.held[tid]; held != nil {
		replies <- reply{snapshot: held}
		return
	}
	refusal := unix.PtraceSeize(tid) // which a thread that we have already gives too
	if err := unix.PtraceInterrupt(tid); err != nil {
		replies <- reply{err: cmp.Or(refusal, err)}
		return
	}
	r := cmp.Or(t.requests[tid], &request{before: before})
	r.seized, r.replies = r.seized || refusal == nil, append(r.replies, replies)
	t.requests[tid] = r
}

func (r *request) answer(tid int, registers *unix.PtraceRegs) {
	for _, replies := range r.replies {
		s := snapshot(tid, numbered(registers))
		s.SameWait = r.before.blocked && r.before.number == unix.SYS_RESTART_SYSCALL
		replies <- reply{snapshot: s}
	}
}

// scratch has room for the most that a snapshot holds.
type scratch [128 << 10]byte

var scratches = sync.Pool{New: func() any { return new(scratch) }}

// snapshot copies the top of the stack, which is where a running thread changes it. Below the
// stack pointer lies what a function that calls no other may use.
func snapshot(tid int, registers stacks.Registers) *stacks.Snapshot {
	const below, size, page = 128, len(scratch{}), 4096
	sp, _ := registers.Get(stacks.SP)
	memory := scratches.Get().(*scratch)
	defer scratches.Put(memory)
	local := []unix.Iovec{{Base: &memory[0], Len: uint64(size)}}
	for _, start := range []uint64{sp - below, sp, sp&^(page-1) + page} { // a stack that has overflowed begins later
		if n, _ := unix.ProcessVMReadv(tid, local, []unix.RemoteIovec{{Base: uintptr(start), Len: size}}, 0); n > 0 {
			return &stacks.Snapshot{Registers: registers, Memory: slices.Clone(memory[:n]), MemoryStart: start}
		}
	}
	return &stacks.Snapshot{Registers: registers}
}

// systemCall is what the kernel tells of a thread without stopping it.
type systemCall struct {
	blocked, uninterruptible bool
	number                   int64 // -1 in a page fault
	arguments                [6]uint64
	sp, pc                   uint64
}

func readSystemCall(pid, tid int) (c systemCall) {
	dir := fmt.Sprintf("/proc/%d/task/%d/", pid, tid)
	text, _ := os.ReadFile(dir + "syscall")
	words := strings.Fields(string(text))
	if len(words) < 3 {
		return c
	}
	c.number, _ = strconv.ParseInt(words[0], 10, 64)
	numbers := make([]uint64, len(words)-1)
	for i, word := range words[1:] {
		numbers[i], _ = strconv.ParseUint(word, 0, 64)
	}
	copy(c.arguments[:], numbers)
	stat, _ := os.ReadFile(dir + "stat")
	c.blocked, c.uninterruptible = true, strings.Contains(string(stat), ") D ")
	c.sp, c.pc = numbers[len(numbers)-2], numbers[len(numbers)-1]
	return c
}

// mustNotBeStopped reports whether a stop would never come, or could cut a transfer short. Two
// registers then have to do.
func (c systemCall) mustNotBeStopped() bool {
	switch c.number {
	case unix.SYS_WRITE, unix.SYS_WRITEV, unix.SYS_SENDTO, unix.SYS_SENDMSG, unix.SYS_SENDFILE:
		return true
	case unix.SYS_RECVFROM:
		return c.arguments[3]&unix.MSG_WAITALL != 0
	}
	return c.uninterruptible
}
