package tracer

import (
	"golang.org/x/sys/unix"

	"gompiexec/stacks"
)

func numbered(r *unix.PtraceRegs) (numbered stacks.Registers) {
	for number, value := range [...]uint64{r.Rax, r.Rdx, r.Rcx, r.Rbx, r.Rsi, r.Rdi, r.Rbp, r.Rsp, r.R8, r.R9, r.R10, r.R11, r.R12, r.R13, r.R14, r.R15, r.Rip} {
		numbered.Set(uint64(number), value)
	}
	return numbered
}

// restartCall hides a stop from epoll_wait and the other calls that would fail with EINTR, and
// reports whether it has changed anything. The kernel then restarts the call, unless a handler runs.
func restartCall(r *unix.PtraceRegs, _ systemCall) bool {
	result := int64(-514) // ERESTARTNOHAND
	if int64(r.Orig_rax) < 0 || r.Orig_rax == unix.SYS_CLOSE || int64(r.Rax) != -int64(unix.EINTR) {
		return false
	}
	r.Rax = uint64(result)
	return true
}
