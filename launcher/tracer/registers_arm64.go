package tracer

import (
	"golang.org/x/sys/unix"

	"gompiexec/stacks"
)

func numbered(r *unix.PtraceRegs) (numbered stacks.Registers) {
	for number, value := range r.Regs {
		numbered.Set(uint64(number), value)
	}
	numbered.Set(stacks.SP, r.Sp)
	numbered.Set(stacks.PC, r.Pc)
	return numbered
}

// restartCall hides a stop from epoll_wait and the other calls that would fail with EINTR, and
// reports whether it has changed anything. The result has overwritten the first argument, so
// this works only for a call that was seen before the stop.
func restartCall(r *unix.PtraceRegs, before systemCall) bool {
	const instruction = 4
	if !before.blocked || before.number == unix.SYS_CLOSE || r.Pc != before.pc || r.Sp != before.sp || int64(r.Regs[0]) != -int64(unix.EINTR) {
		return false
	}
	r.Regs[0], r.Pc = before.arguments[0], r.Pc-instruction
	return true
}
